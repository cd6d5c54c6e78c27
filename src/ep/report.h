// What a session has done, for the reportFile option.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "ep/run_tracker.h"
#include "gpu/adapter.h"
#include "gpu/device.h"
#include "runtime/program.h"

namespace fuselage::ep {

struct DeclinedNode {
  size_t id;  // in its graph
  std::string node;
  std::string op;
  std::string reason;
};

// Each change rewrites the file, if there is one. Safe from any thread.
class Report {
 public:
  Report(std::filesystem::path file, const gpu::Adapter& adapter, size_t device_id,
         std::shared_ptr<gpu::Device> device);

  const std::shared_ptr<ProgramCounters>& program_counters() const { return program_counters_; }

  // A graph is offered again once its functions are inlined. What was said about it before then
  // holds only for the nodes that another provider has `taken`.
  void set_declined(const std::string& graph, const std::vector<DeclinedNode>& nodes,
                    const std::set<size_t>& taken);
  void set_tuning(const Rates& rates);
  void add_partition(size_t nodes, size_t device_id);
  void add_run(RunSummary run);

 private:
  void write() const;
  std::string to_json() const;

  const std::filesystem::path file_;
  const std::string device_name_;
  const std::string backend_;
  const size_t device_id_;
  const std::shared_ptr<gpu::Device> device_;
  const std::shared_ptr<ProgramCounters> program_counters_ = std::make_shared<ProgramCounters>();
  std::mutex mutex_;
  std::string tuning_ = "null";  // as JSON
  size_t runs_ = 0;
  size_t runs_stalled_ = 0;
  size_t partitions_ = 0;
  size_t nodes_ = 0;
  std::set<size_t> devices_;  // that hold a partition
  std::map<std::string, std::vector<DeclinedNode>> declined_;
  std::vector<ProfiledDispatch> profile_;  // of the latest run
};

}  // namespace fuselage::ep
