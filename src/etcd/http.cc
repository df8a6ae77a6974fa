#include "etcd/http.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/descriptor.h"

namespace shoal::etcd {
namespace {

// etcd's own limit for a value is 1.5 MiB unless it is raised.
constexpr std::size_t kLongestBody = std::size_t{32} << 20;

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) throw Error("libcurl cannot start");
  return curl;
}

std::size_t on_body(char* data, std::size_t /*one*/, std::size_t count, void* response) {
  std::string& body = static_cast<Response*>(response)->body;
  if (body.size() + count > kLongestBody) return 0;
  body.append(data, count);
  return count;
}

int on_connected(void* response, char* /*peer*/, char* /*own*/, int /*peer*/, int /*own*/) {
  static_cast<Response*>(response)->sent = true;
  return CURL_PREREQFUNC_OK;
}

// The launcher's workers must not inherit a connection that is logged in.
curl_socket_t open_private_socket(void* /*unused*/, curlsocktype /*use*/, curl_sockaddr* address) {
  return ::socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

void use_file(CURL* curl, CURLoption option, const std::string& path, const char* what) {
  if (path.empty()) return;
  if (::access(path.c_str(), R_OK) != 0) {
    throw InputError("cannot read etcd's {} {}: {}", what, path, system_reason());
  }
  curl_easy_setopt(curl, option, path.c_str());
}

void explain(CURLcode code, bool tls, bool ever_answered, Response& response) {
  std::string& text = response.failure;
  const auto says = [&](const char* words) { return text.find(words) != std::string::npos; };
  if (code == CURLE_PEER_FAILED_VERIFICATION) {
    response.lasting = true;
    text = "its certificate is not trusted: " + text;
  } else if (code == CURLE_SSL_CERTPROBLEM || code == CURLE_SSL_CACERT_BADFILE) {
    response.lasting = true;
  } else if (says("alert") && (says("certificate") || says("unknown ca"))) {
    // TLS 1.3 tells a client so only after its handshake, as a failure to read.
    response.lasting = true;
    text = "it wants a client certificate that it trusts: " + text;
  } else if (tls && !ever_answered && (says("getpeername") || code == CURLE_SEND_ERROR)) {
    // The same, where the reset that follows the alert has come before the alert was read.
    response.lasting = true;
    text =
        "it hung up after the TLS handshake, as when it wants a client certificate that it trusts";
  } else if (code == CURLE_SSL_CONNECT_ERROR) {
    response.lasting = says("wrong version number");
    text += " (if it does not use TLS, write etcd://)";
  } else if (!tls && (code == CURLE_GOT_NOTHING || code == CURLE_RECV_ERROR)) {
    text += " (if it uses TLS, write etcds://)";
  } else {
    response.lasting = code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_WRITE_ERROR;
    if (response.lasting) text = "it does not answer as etcd does: " + text;
  }
}

}  // namespace

Http::Http(const EtcdOptions& options) : tls_(options.tls), curl_(new_handle(), curl_easy_cleanup) {
  CURL* curl = curl_.get();
  const long timeout = std::chrono::ceil<std::chrono::milliseconds>(options.timeout).count();
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::max(timeout, 1L));
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
#if LIBCURL_VERSION_NUM >= 0x075700
  // Otherwise a call that has timed out still waits for a silent name server.
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);
#endif
  // A cluster's proxy variables are meant for the internet.
  curl_easy_setopt(curl, CURLOPT_PROXY, "");
  // On a TLS port, etcd may take HTTP/2 for gRPC.
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_PREREQFUNCTION, on_connected);
  curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_private_socket);

  curl_easy_setopt(curl, CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
  use_file(curl, CURLOPT_CAINFO, options.ca_file, "CA file");
  if (!options.ca_file.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
  use_file(curl, CURLOPT_SSLCERT, options.cert_file, "client certificate");
  use_file(curl, CURLOPT_SSLKEY, options.key_file, "client key");
  // A key with a passphrase then fails, where OpenSSL would wait for a terminal.
  curl_easy_setopt(curl, CURLOPT_KEYPASSWD, "");
}

Response Http::post(const std::string& endpoint, const Request& request, const std::string& token) {
  curl_slist* headers = curl_slist_append(nullptr, "Content-Type: application/json");
  headers = curl_slist_append(headers, "Expect:");
  // A member that is cut off from the others then says so at once.
  headers = curl_slist_append(headers, "Grpc-Metadata-Hasleader: true");
  if (!token.empty()) headers = curl_slist_append(headers, ("Authorization: " + token).c_str());
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> owner(headers, curl_slist_free_all);

  Response response;
  std::array<char, CURL_ERROR_SIZE> detail{};
  CURL* curl = curl_.get();
  const std::string url = fmt::format("http{}://{}/v3/{}", tls_ ? "s" : "", endpoint, request.path);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.c_str());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &response);
  curl_easy_setopt(curl, CURLOPT_PREREQDATA, &response);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  // libcurl sends a request again if a connection that it had kept breaks. A new one also shows
  // that a host is silent before anything is sent.
  curl_easy_setopt(curl, CURLOPT_FRESH_CONNECT, long{!request.repeatable});
  curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, long{!request.repeatable});

  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (code == CURLE_OK) {
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
    ever_answered_ = true;
  } else {
    response.failure = detail[0] != '\0' ? detail.data() : curl_easy_strerror(code);
    explain(code, tls_, ever_answered_, response);
  }
  return response;
}

}  // namespace shoal::etcd
