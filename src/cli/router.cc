#include "cli/router.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace shoal::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kHold = 2s;
// Workers that run the same line of the script print it within this time of each other.
constexpr Duration kEcho = 10s;
// print() writes its text and its '\n' apart, so an unfinished line gets a moment to end.
constexpr Duration kUnfinishedWait = 200ms;
constexpr std::size_t kMostHeldBytes = std::size_t{1} << 20;
constexpr std::size_t kLastWords = 10;
constexpr std::size_t kMostRemembered = 256;

constexpr std::array kStreams{Stream::Out, Stream::Err};

std::size_t index_of(Stream stream) { return static_cast<std::size_t>(stream); }

}  // namespace

Router::Router(WorkerRange range, OutputSink& sink)
    : sink_(sink), workers_(range.count), first_(range.first), leader_(range.find(0)) {}

void Router::on_output(unsigned worker, Stream stream, std::string_view bytes, Time now) {
  Source& source = workers_.at(worker).sources.at(index_of(stream));
  if (source.splitter.empty()) source.unfinished_since = now;
  for (Line& line : source.splitter.feed(bytes)) {
    source.unfinished_since = now;
    if (line.kind == Line::Kind::Text) {
      take({now, worker, stream, std::move(line.text)});
    } else {
      workers_[worker].showing = line.kind == Line::Kind::Show;
    }
  }
}

void Router::on_exit(unsigned worker, Time now) {
  for (const Stream stream : kStreams) {
    take({now, worker, stream,
          workers_.at(worker).sources.at(index_of(stream)).splitter.take_rest()});
  }
  end_traceback(worker, now);
  workers_[worker].showing = false;
}

void Router::on_leader(std::optional<unsigned> leader, Time now) {
  if (leader == leader_) return;
  for (const Stream stream : kStreams) {
    if (!leader_) break;
    LineSplitter& splitter = workers_[*leader_].sources.at(index_of(stream)).splitter;
    take({now, *leader_, stream, splitter.take_unfinished()});
  }
  leader_ = leader;
  if (!leader) return;
  const unsigned worker = *leader;
  workers_[worker].held_bytes = 0;
  workers_[worker].last_words.clear();
  for (const Printed& line : std::exchange(workers_[worker].held, {})) {
    if (!another_showed(worker, line.text, now - kEcho)) show(line);
  }
}

void Router::on_time(Time now) {
  for (unsigned index = 0; index < workers_.size(); ++index) {
    Worker& worker = workers_[index];
    if (worker.traceback && worker.traceback->is_complete(now)) end_traceback(index, now);
    for (const Stream stream : kStreams) {
      Source& source = worker.sources.at(index_of(stream));
      // A traceback's lines must stay whole, or equal ones would not look equal.
      const bool waits = stream == Stream::Err && worker.traceback;
      if (!waits && now - source.unfinished_since >= kUnfinishedWait) {
        take({now, index, stream, source.splitter.take_unfinished()});
      }
    }
    while (!worker.held.empty() &&
           (now - worker.held.front().time > kHold || worker.held_bytes > kMostHeldBytes)) {
      worker.held_bytes -= worker.held.front().text.size();
      worker.held.pop_front();
    }
  }
}

void Router::show_last_words(unsigned worker) {
  std::string text;
  for (const std::string& line : std::exchange(workers_.at(worker).last_words, {})) {
    if (!another_showed(worker, line, Time::min())) text += line;
  }
  if (text.empty()) return;
  sink_.say(fmt::format("the last that worker {} wrote:", first_ + worker));
  sink_.show(worker, Stream::Err, text);
}

bool Router::was_in_a_traceback(const std::string& text) const {
  return std::ranges::any_of(
      tracebacks_, [&](const auto& entry) { return entry.second.find(text) != std::string::npos; });
}

void Router::take(const Printed& line) {
  if (line.text.empty()) return;
  sink_.log(line.worker, line.text);
  std::optional<Traceback>& traceback = workers_[line.worker].traceback;
  if (line.stream == Stream::Out) return route(line);
  if (!traceback && Traceback::begins(line.text)) traceback.emplace(line.time);
  if (!traceback) return route(line);
  traceback->add(line.text, line.time);
}

void Router::route(const Printed& line) {
  Worker& worker = workers_[line.worker];
  if (line.worker == leader_ || worker.showing) return show(line);
  worker.held.push_back(line);
  worker.held_bytes += line.text.size();
  if (line.stream == Stream::Err) worker.last_words.push_back(line.text);
  if (worker.last_words.size() > kLastWords) worker.last_words.pop_front();
}

void Router::show(const Printed& line) {
  sink_.show(line.worker, line.stream, line.text);
  shown_.push_back(line);
  if (shown_.size() > kMostRemembered) shown_.pop_front();
}

void Router::end_traceback(unsigned worker, Time now) {
  if (!workers_[worker].traceback) return;
  const Traceback traceback = std::move(*workers_[worker].traceback);
  workers_[worker].traceback.reset();
  workers_[worker].last_words.clear();
  if (tracebacks_.size() > kMostRemembered) tracebacks_.clear();
  const auto [known, is_new] = tracebacks_.try_emplace(traceback.identity());
  std::string& text = known->second;
  for (const std::string& line : traceback.lines()) {
    if (is_new) {
      text += line;
    } else if (text.find(line) == std::string::npos && !Traceback::begins(line)) {
      route({now, worker, Stream::Err, line});  // it only happened to follow the traceback
    }
  }
  if (!is_new) return;
  sink_.say(fmt::format("worker {} raised an exception:", first_ + worker));
  sink_.show(worker, Stream::Err, text);
}

bool Router::another_showed(unsigned worker, const std::string& text, Time since) const {
  return std::ranges::any_of(shown_, [&](const Printed& line) {
    return line.worker != worker && line.time >= since && line.text == text;
  });
}

}  // namespace shoal::cli
