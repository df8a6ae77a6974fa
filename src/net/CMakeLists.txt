shoal_part(net shoal_base OpenSSL::SSL OpenSSL::Crypto)
# Every handler passes through a mutex, so the fences add nothing, and TSan cannot model them.
target_compile_definitions(shoal_net PRIVATE ASIO_DISABLE_FENCED_BLOCK)
