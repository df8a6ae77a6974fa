shoal_part(platform shoal_base)
