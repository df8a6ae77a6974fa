#include "watch/server.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <cstdlib>

#include "base/descriptor.h"
#include "base/error.h"
#include "net/socket_address.h"
#include "net/transport.h"

namespace shoal::watch {
namespace {

constexpr unsigned kMostConnections = 64;
constexpr unsigned kIdleSeconds = 10;
constexpr int kMostRounds = 32;
constexpr std::size_t kShortestToken = 16;
constexpr std::size_t kLongestToken = 256;
constexpr const char* kPlainText = "text/plain; charset=utf-8";

struct Reply {
  unsigned status = MHD_HTTP_OK;
  const char* type = kPlainText;
  std::string body;
};

// Unlike a member's, it never listens more widely than it was asked to.
Descriptor listen_at(const net::SocketAddress& address) {
  Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int yes = 1;
  if (!socket || ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0 ||
      ::bind(socket.get(), address.get(), address.size()) != 0 ||
      ::listen(socket.get(), kMostConnections) != 0) {
    const std::string reason = system_reason();
    throw Error("cannot listen on {}: {}", address.text(), reason);
  }
  return socket;
}

std::string_view token_in(MHD_Connection* connection) {
  constexpr std::string_view kScheme = "Bearer ";
  const char* header = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Authorization");
  if (header != nullptr && std::string_view(header).starts_with(kScheme)) {
    return header + kScheme.size();
  }
  const char* argument = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "token");
  return argument == nullptr ? "" : argument;
}

MHD_Result send_reply(MHD_Connection* connection, Reply reply) {
  MHD_Response* response =
      MHD_create_response_from_buffer(reply.body.size(), reply.body.data(), MHD_RESPMEM_MUST_COPY);
  if (response == nullptr) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", reply.type);
  MHD_add_response_header(response, "Cache-Control", "no-store");
  MHD_add_response_header(response, "Referrer-Policy", "no-referrer");
  MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
  if (reply.status == MHD_HTTP_UNAUTHORIZED) {
    MHD_add_response_header(response, "WWW-Authenticate", "Bearer");
  }
  if (reply.status == MHD_HTTP_METHOD_NOT_ALLOWED) {
    MHD_add_response_header(response, "Allow", "GET, HEAD");
  }
  const MHD_Result result = MHD_queue_response(connection, reply.status, response);
  MHD_destroy_response(response);
  return result;
}

}  // namespace

std::optional<net::Endpoint> parse_dashboard(std::string_view text) {
  if (text == "off") return std::nullopt;
  const bool is_port = !text.empty() && text.find_first_not_of("0123456789") == text.npos;
  // Any other word would be taken for a host's name, and fail only once the job runs.
  if (!is_port && text != "localhost" && text.find_first_of(".:") == text.npos) {
    throw InputError("'{:.100}' is not PORT, HOST:PORT or off", text);
  }
  return net::parse_endpoint(fmt::format("{}{}", is_port ? ":" : "", text), 0);
}

std::string given_token() {
  const char* variable = std::getenv("SHOAL_DASHBOARD_TOKEN");
  std::string token = variable == nullptr ? "" : variable;
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_';
  };
  if (!token.empty() && (token.size() < kShortestToken || token.size() > kLongestToken ||
                         !std::ranges::all_of(token, is_plain))) {
    throw InputError(
        "SHOAL_DASHBOARD_TOKEN must be {} to {} letters, digits, '-' and '_': make one with "
        "`openssl rand -hex 16`",
        kShortestToken, kLongestToken);
  }
  return token;
}

struct Server::Handler {
  static Reply reply_to(const Server& server, std::string_view method, std::string_view path,
                        std::string_view token) {
    if (token.size() != server.token_.size() ||
        CRYPTO_memcmp(token.data(), server.token_.data(), token.size()) != 0) {
      return {MHD_HTTP_UNAUTHORIZED, kPlainText,
              "This needs its token, as ?token=TOKEN in the address or as a bearer token.\n"};
    }
    if (method != "GET" && method != "HEAD") {
      return {MHD_HTTP_METHOD_NOT_ALLOWED, kPlainText, "This can only be read.\n"};
    }
    const Site& site = server.site_;
    if (path == "/") {
      return {.type = "text/html; charset=utf-8", .body = html_of(site.page, site.data(), true)};
    }
    if (path == "/data") return {.type = "application/json", .body = site.data()};
    if (path == "/metrics") {
      return {.type = "text/plain; version=0.0.4; charset=utf-8", .body = site.metrics()};
    }
    return {MHD_HTTP_NOT_FOUND, kPlainText, "There is no such page. Try / or /metrics.\n"};
  }

  // It answers after the headers, so no request's body is ever read.
  static MHD_Result on_request(void* server, MHD_Connection* connection, const char* path,
                               const char* method, const char* /*version*/, const char* /*body*/,
                               std::size_t* /*body_size*/, void** /*state*/) {
    Reply reply;
    const std::string problem = failure_of([&] {
      reply = reply_to(*static_cast<const Server*>(server), method, path, token_in(connection));
    });
    if (!problem.empty()) reply = {MHD_HTTP_INTERNAL_SERVER_ERROR, kPlainText, problem + '\n'};
    return send_reply(connection, std::move(reply));
  }
};

Server::Server(const net::Endpoint& endpoint, std::string token, Site site)
    : site_(std::move(site)), token_(std::move(token)) {
  // An address that is dialled cannot have port 0.
  auto address = net::SocketAddress::parse(net::resolve({endpoint.host, 1}).front());
  address.set_port(endpoint.port);
  const Descriptor socket = listen_at(address);
  const net::Endpoint shown{address.is_wildcard() ? net::own_host() : address.host(),
                            net::SocketAddress::own_end(socket.get()).value_or(address).port()};
  url_ = fmt::format("http://{}/", net::to_text(shown));
  if (token_.empty()) {
    token_ = net::generate_token().substr(0, 2 * kShortestToken);
    url_ += "?token=" + token_;
  }
  // It closes the socket that it is given, and without one would listen on every interface.
  const int its_own = ::fcntl(socket.get(), F_DUPFD_CLOEXEC, 0);
  if (its_own < 0) throw Error("cannot serve: {}", system_reason());
  daemon_ = MHD_start_daemon(MHD_USE_EPOLL, 0, nullptr, nullptr, &Handler::on_request, this,
                             MHD_OPTION_LISTEN_SOCKET, its_own, MHD_OPTION_CONNECTION_LIMIT,
                             kMostConnections, MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
                             MHD_OPTION_END);
  if (daemon_ == nullptr) throw Error("cannot serve at {}", address.text());
}

Server::~Server() { MHD_stop_daemon(daemon_); }

void Server::watch(std::vector<pollfd>& fds) const {
  fds.push_back(
      {.fd = MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, .events = POLLIN});
}

// The descriptor does not tell of work that is left over from a round.
void Server::serve() {
  for (int round = 0; round < kMostRounds; ++round) {
    MHD_run(daemon_);
    MHD_UNSIGNED_LONG_LONG wait = 0;
    if (MHD_get_timeout(daemon_, &wait) == MHD_NO || wait > 0) return;
  }
}

}  // namespace shoal::watch
