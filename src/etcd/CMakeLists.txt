# A part of its own, so that the Python extension does not link libcurl.
shoal_part(etcd shoal_net nlohmann_json::nlohmann_json CURL::libcurl)
shoal_control_code(shoal_etcd)
