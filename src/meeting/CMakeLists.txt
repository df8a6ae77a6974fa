shoal_part(meeting shoal_runtime shoal_etcd)
