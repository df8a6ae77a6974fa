// Posts to etcd's gateway, with libcurl.
#pragma once

#include <memory>
#include <string>

#include "etcd/etcd.h"

namespace shoal::etcd {

struct Request {
  std::string path;  // after /v3/
  std::string body;
  bool repeatable = true;
};

struct Response {
  long status = 0;  // 0 if there was no answer
  std::string body;

  // Where there was no answer:
  std::string failure;
  bool sent = false;     // the request may have arrived
  bool lasting = false;  // the cause is in how one end is set up
};

class Http {
 public:
  // Throws InputError if a file cannot be read.
  explicit Http(const EtcdOptions& options);

  Response post(const std::string& endpoint, const Request& request, const std::string& token);

 private:
  bool tls_;
  bool ever_answered_ = false;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace shoal::etcd
