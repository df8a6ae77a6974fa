shoal_part(sync shoal_base)
