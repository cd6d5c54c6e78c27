#include "kernels/codegen/template.h"

#include <cctype>
#include <span>
#include <vector>

#include "base/error.h"

namespace fuselage {
namespace {

using Lines = std::span<const std::string_view>;

std::string_view trimmed(std::string_view line) {
  return line.substr(std::min(line.find_first_not_of(' '), line.size()));
}

std::string lookup(const TemplateValues& values, std::string_view name) {
  if (const auto found = values.find(name); found != values.end()) return found->second;
  if (name.empty() || name[0] < '0' || name[0] > '9') {
    fail(ErrorKind::Internal, "a shader template uses {}, which is not set", name);
  }
  return std::string(name);
}

// The position of `marker`, or else of the #end, of the block whose body starts at `from`.
size_t find_in_block(Lines lines, size_t from, std::string_view marker) {
  int depth = 0;
  for (size_t at = from; at < lines.size(); ++at) {
    const std::string_view line = trimmed(lines[at]);
    if (depth == 0 && (line == marker || line == "#end")) return at;
    if (line.starts_with("#if ") || line.starts_with("#repeat ")) ++depth;
    if (line == "#end") --depth;
  }
  fail(ErrorKind::Internal, "a shader template lacks an #end");
}

void append_line(std::string_view line, const TemplateValues& values, std::string& out) {
  for (size_t open = line.find("${"); open != std::string_view::npos; open = line.find("${")) {
    const size_t close = line.find('}', open);
    out += line.substr(0, open);
    out += lookup(values, line.substr(open + 2, close - open - 2));
    line.remove_prefix(close + 1);
  }
  out += line;
  out += '\n';
}

void expand(Lines lines, TemplateValues& values, std::string& out) {
  for (size_t at = 0; at < lines.size(); ++at) {
    std::string_view line = trimmed(lines[at]);
    if (line.starts_with("#include ")) {
      out += render(embedded_shader(line.substr(9)), values);
    } else if (line.starts_with("#if ")) {
      const bool negated = line[4] == '!';
      const bool taken = (lookup(values, line.substr(negated ? 5 : 4)) != "0") != negated;
      const size_t middle = find_in_block(lines, at + 1, "#else");
      const size_t end = find_in_block(lines, at + 1, "#end");
      if (taken) expand(lines.subspan(at + 1, middle - at - 1), values, out);
      if (!taken && middle < end) expand(lines.subspan(middle + 1, end - middle - 1), values, out);
      at = end;
    } else if (line.starts_with("#repeat ")) {
      line.remove_prefix(8);
      const std::string counter(line.substr(0, line.find(' ')));
      const int count = std::stoi(lookup(values, line.substr(counter.size() + 1)));
      const size_t end = find_in_block(lines, at + 1, "#end");
      for (int i = 0; i < count; ++i) {
        values[counter] = std::to_string(i);
        expand(lines.subspan(at + 1, end - at - 1), values, out);
      }
      at = end;
    } else if (!line.starts_with("//")) {
      append_line(lines[at], values, out);
    }
  }
}

void replace_word(std::string& text, const std::string& word, const std::string& by) {
  const auto continues = [&](size_t at) {
    return at < text.size() &&
           (std::isalnum(static_cast<unsigned char>(text[at])) != 0 || text[at] == '_');
  };
  for (size_t at = 0; (at = text.find(word, at)) != std::string::npos;) {
    const bool whole = (at == 0 || !continues(at - 1)) && !continues(at + word.size());
    if (whole) text.replace(at, word.size(), by);
    at += whole ? by.size() : word.size();
  }
}

}  // namespace

std::string without_aliases(std::string wgsl) {
  constexpr std::string_view kStart = "\nalias ";
  constexpr std::string_view kEquals = " = ";
  wgsl.insert(0, "\n");
  for (size_t start; (start = wgsl.find(kStart)) != std::string::npos;) {
    const size_t end = wgsl.find(';', start);
    const std::string alias = wgsl.substr(start + kStart.size(), end - start - kStart.size());
    wgsl.erase(start, end + 1 - start);
    const size_t equals = alias.find(kEquals);
    replace_word(wgsl, alias.substr(0, equals), alias.substr(equals + kEquals.size()));
  }
  return wgsl;
}

std::string render(std::string_view text, TemplateValues values) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    lines.push_back(text.substr(0, end > 0 && text[end - 1] == '\r' ? end - 1 : end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  std::string out;
  expand(lines, values, out);
  return out;
}

}  // namespace fuselage
