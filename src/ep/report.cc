#include "ep/report.h"

#include <fmt/ranges.h>

#include <fstream>

#include "base/error.h"
#include "ep/ort.h"

namespace fuselage::ep {
namespace {

std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) < 0x20) {
      json += fmt::format("\\u{:04x}", static_cast<int>(letter));
      continue;
    }
    if (letter == '"' || letter == '\\') json += '\\';
    json += letter;
  }
  return json + '"';
}

std::string json_array(const std::vector<std::string>& items) {
  return fmt::format("[{}]", fmt::join(items, ", "));
}

std::string json_members(const gpu::Counters& counters) {
  const std::pair<const char*, int64_t> fields[] = {
      {"pipelines_created", counters.pipelines_created},
      {"pipelines_from_disk", counters.pipelines_from_disk},
      {"buffers_created", counters.buffers_created},
      {"bind_groups_created", counters.bind_groups_created},
      {"dispatches", counters.dispatches},
      {"dispatches_recorded_ahead", counters.dispatches_recorded_ahead},
      {"submissions", counters.submissions},
      {"waits", counters.waits},
      {"readbacks", counters.readbacks},
      {"bytes_uploaded", counters.bytes_uploaded},
      {"bytes_downloaded", counters.bytes_downloaded},
      {"bytes_held", counters.bytes_held},
      {"peak_bytes_held", counters.peak_bytes_held}};
  std::string json;
  for (const auto& [name, value] : fields) json += fmt::format(R"(, "{}": {})", name, value);
  return json;
}

std::string json_object(const DeclinedNode& declined) {
  return fmt::format(R"({{"node": {}, "op": {}, "reason": {}}})", json_string(declined.node),
                     json_string(declined.op), json_string(declined.reason));
}

std::string json_object(const ProfiledDispatch& dispatch) {
  std::vector<std::string> nodes;
  for (const std::string& node : dispatch.nodes) nodes.push_back(json_string(node));
  return fmt::format(R"({{"kernel": {}, "nodes": {}, "nanoseconds": {}}})",
                     json_string(dispatch.kernel), json_array(nodes), dispatch.nanoseconds);
}

}  // namespace

Report::Report(std::filesystem::path file, const gpu::Adapter& adapter, size_t device_id,
               std::shared_ptr<gpu::Device> device)
    : file_(std::move(file)),
      device_name_(adapter.name),
      backend_(adapter.backend),
      device_id_(device_id),
      device_(std::move(device)) {
  write();
}

void Report::set_declined(const std::string& graph, const std::vector<DeclinedNode>& nodes,
                          const std::set<size_t>& taken) {
  const std::lock_guard lock(mutex_);
  std::vector<DeclinedNode>& declined = declined_[graph];
  std::erase_if(declined, [&](const DeclinedNode& node) { return !taken.contains(node.id); });
  declined.insert(declined.end(), nodes.begin(), nodes.end());
  write();
}

void Report::set_tuning(const Rates& rates) {
  if (rates.tiles.empty()) return;
  std::vector<std::string> tiles;
  for (const auto& [name, tile] : rates.tiles) {
    tiles.push_back(fmt::format(
        R"({{"tile": {}, "gflops": {}, "resident": {}, "slab_microseconds": {}, "edge_slabs": {}}})",
        json_string(name), 2e-3 * tile.rate * rates.compute_units, tile.resident, tile.latency,
        tile.edge));
  }
  const std::lock_guard lock(mutex_);
  tuning_ = fmt::format(
      R"({{"compute_units": {}, "matrix_units": {}, "dispatch_microseconds": {}, "gigabytes_a_second": {}, "tiles": {}}})",
      rates.compute_units, rates.matrix_units_pay, rates.dispatch,
      1e-3 * rates.unit_bytes * rates.compute_units, json_array(tiles));
  write();
}

void Report::add_partition(size_t nodes, size_t device_id) {
  const std::lock_guard lock(mutex_);
  ++partitions_;
  nodes_ += nodes;
  devices_.insert(device_id);
  write();
}

void Report::add_run(RunSummary run) {
  const std::lock_guard lock(mutex_);
  ++runs_;
  if (run.stalled) ++runs_stalled_;
  profile_ = std::move(run.profile);
  write();
}

void Report::write() const {
  if (file_.empty()) return;
  std::ofstream stream(file_, std::ios::binary);
  stream << to_json() << std::flush;
  if (stream) return;
  fail(ErrorKind::InvalidArgument, "WebGPU option reportFile: cannot write \"{}\"", utf8_of(file_));
}

std::string Report::to_json() const {
  std::vector<std::string> declined;
  for (const auto& graph : declined_) {
    for (const DeclinedNode& node : graph.second) declined.push_back(json_object(node));
  }
  std::vector<std::string> distrusted = device_->findings().distrusted();
  for (std::string& name : distrusted) name = json_string(name);
  std::vector<std::string> profile;
  for (const ProfiledDispatch& dispatch : profile_) profile.push_back(json_object(dispatch));
  return fmt::format(
      R"({{
  "device": {{"name": {}, "id": {}{}}},
  "session": {{"backend": {}, "runs": {}, "runs_stalled": {}, "partitions": {}, "nodes": {}, "devices": [{}], "budget_bytes": {}, "plans_built": {}, "plans_loaded": {}, "matrix_dispatches": {}}},
  "distrusted": {},
  "tuning": {},
  "declined": {},
  "profile": {}
}}
)",
      json_string(device_name_), device_id_, json_members(device_->counters()),
      json_string(backend_), runs_, runs_stalled_, partitions_, nodes_, fmt::join(devices_, ", "),
      device_->budget().limit, program_counters_->plans_built.load(),
      program_counters_->plans_loaded.load(), program_counters_->matrix_dispatches.load(),
      json_array(distrusted), tuning_, json_array(declined), json_array(profile));
}

}  // namespace fuselage::ep
