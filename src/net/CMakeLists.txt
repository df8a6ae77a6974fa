shoal_part(net shoal_base OpenSSL::Crypto)
