// Gets a request answered by some member of an etcd cluster: logs in, and moves on from an endpoint
// that fails.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "etcd/etcd.h"
#include "etcd/http.h"

namespace shoal::etcd {

using Json = nlohmann::json;

class Gateway {
 public:
  explicit Gateway(EtcdOptions options);

  // Empty if the request names a lease that has expired. Throws as Etcd's calls do.
  std::optional<Json> call(const Request& request);

 private:
  struct Outcome;

  Outcome attempt(const Request& request);
  Outcome log_in();
  Outcome post(const Request& request);

  EtcdOptions options_;
  Http http_;
  std::size_t current_ = 0;  // the endpoint that is asked first
  bool ever_answered_ = false;
  std::optional<std::string> token_;  // holds "" if etcd wants none
};

}  // namespace shoal::etcd
