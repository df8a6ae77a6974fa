shoal_part(coding shoal_base ${ISAL_LIBRARY})
