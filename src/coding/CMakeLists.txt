shoal_part(coding shoal_base)
