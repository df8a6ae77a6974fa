shoal_part(runtime shoal_store)
