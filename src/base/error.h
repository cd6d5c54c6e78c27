// Errors are exceptions inside the library and become an OrtStatus at its edge.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace fuselage {

enum class ErrorKind { InvalidArgument, Unsupported, OutOfMemory, DeviceLost, Internal };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, format.get(), fmt::make_format_args(args...));
}

// Rejects bad input. The arguments are evaluated even when `condition` holds.
template <typename... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition)
    throw_error(ErrorKind::InvalidArgument, format.get(), fmt::make_format_args(args...));
}

}  // namespace fuselage
