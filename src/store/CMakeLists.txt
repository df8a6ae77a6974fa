shoal_part(store shoal_engine nlohmann_json::nlohmann_json)
