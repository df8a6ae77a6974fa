shoal_part(jobs shoal_platform nlohmann_json::nlohmann_json ${YAML_LIBRARY})
