#include <gtest/gtest.h>

#include <cstring>
#include <future>
#include <random>

#include "base/error.h"
#include "gpu/copy_team.h"
#include "gpu/device_table.h"
#include "runtime/storage.h"

namespace fuselage::gpu {
namespace {

using Bytes = std::vector<std::byte>;
constexpr size_t kMiB = size_t{1} << 20;

Bytes random_bytes(size_t count, uint32_t seed = 1) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> words(count / 8 + 1);
  for (uint64_t& word : words) word = random();
  const auto* first = reinterpret_cast<const std::byte*>(words.data());
  return {first, first + count};
}

bool same(const Bytes& a, const Bytes& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

Bytes contents(Storage& storage) {
  Bytes bytes(storage.size());
  storage.read(bytes);
  return bytes;
}

// Adds `amount` to the first word of its buffer.
PipelineSource adder(int amount) {
  return {fmt::format("@group(0) @binding(0) var<storage, read_write> x: array<i32>;"
                      "@compute @workgroup_size(1) fn main() {{ x[0] += {}; }}",
                      amount),
          {Access::Write}};
}

int32_t run_adder(const std::shared_ptr<Device>& device, int32_t start, int amount) {
  const PipelineSource source = adder(amount);
  const PipelinePtr pipeline = device->compile({&source, 1}, false)[0];
  Storage storage(device, sizeof start);
  storage.write(std::as_bytes(std::span(&start, 1)));
  const Binding binding{storage.buffer_to_write().get(), 0, sizeof start};
  const BindGroupPtr group = device->bind(*pipeline, {&binding, 1});
  const Command dispatch{pipeline.get(), group.get(), {}, 1, 1};
  device->submit({&dispatch, 1});
  storage.read(std::as_writable_bytes(std::span(&start, 1)));
  return start;
}

template <typename Action>
std::optional<ErrorKind> failure_of(const Action& action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return error.kind();
  }
}

class DeviceTest : public testing::Test {
 protected:
  DeviceTable table{SoftwarePolicy::IfNoHardware};
  std::shared_ptr<Device> device = table.open(0);
  const Counters& counters = device->counters();
};

TEST_F(DeviceTest, IsSharedAndAnInvalidIdIsRefused) {
  EXPECT_EQ(table.open(0), device);
  EXPECT_EQ(failure_of([&] { table.open(table.adapters().size()); }), ErrorKind::InvalidArgument);
}

TEST_F(DeviceTest, BytesSurviveARoundTrip) {
  for (const size_t size :
       {size_t{0}, size_t{3}, size_t{1025}, kMiB + 5, 4 * kMiB, 70 * kMiB + 1}) {
    const Bytes sent = random_bytes(size);
    Storage storage(device, size);
    storage.write(sent);
    storage.buffer_to_write();
    EXPECT_TRUE(same(contents(storage), sent)) << size;
  }
}

TEST_F(DeviceTest, ARepeatedTransferCreatesNothingAndWaitsOnce) {
  const Bytes sent = random_bytes(7 * kMiB);
  const auto transfer = [&] {
    Storage storage(device, sent.size());
    storage.write(sent);
    const SubmissionPtr work = device->submit({});
    contents(storage);
    device->wait(*work);
  };
  transfer();
  const int64_t created = counters.buffers_created;
  for (int i = 0; i < 3; ++i) transfer();
  EXPECT_EQ(counters.buffers_created, created);
  EXPECT_EQ(counters.waits, 4);
}

TEST_F(DeviceTest, RecyclingIgnoresTheOrderOfRelease) {
  BufferPtr first = device->allocate(1000);
  BufferPtr second = device->allocate(1000);
  const uint64_t id = first->id;
  first.reset();
  second.reset();
  EXPECT_EQ(device->allocate(900)->id, id);
}

TEST_F(DeviceTest, IdleMemoryIsBoundedAndTrimReturnsIt) {
  for (size_t size = kMiB; size <= 40 * kMiB; size += kMiB) device->allocate(size);
  EXPECT_LE(counters.bytes_held, 80 * kMiB);
  device->trim();
  EXPECT_EQ(counters.bytes_held, 0);
}

TEST_F(DeviceTest, AnOversizedBufferIsRefused) {
  EXPECT_EQ(failure_of([&] { device->allocate(device->target().max_buffer_bytes + 1); }),
            ErrorKind::OutOfMemory);
}

TEST_F(DeviceTest, AnAbandonedReadbackLeavesTheNextIntact) {
  device->read(*device->allocate(16), 4);
  EXPECT_EQ(run_adder(device, 1, 2), 3);
}

TEST_F(DeviceTest, EachSourceIsCompiledOnce) {
  const std::vector<PipelineSource> sources = {adder(1), adder(2), adder(1)};
  const std::vector<PipelinePtr> pipelines = device->compile(sources, false);
  EXPECT_EQ(pipelines[0], pipelines[2]);
  EXPECT_EQ(device->compile(sources, false), pipelines);
  EXPECT_EQ(counters.pipelines_created, 2);
  EXPECT_NE(device->compile(sources, true)[0], pipelines[0]);
}

TEST_F(DeviceTest, TimesEachDispatch) {
  const PipelineSource source = adder(1);
  const PipelinePtr pipeline = device->compile({&source, 1}, false)[0];
  const BufferPtr buffer = device->allocate(4);
  const Binding binding{buffer.get(), 0, 4};
  const BindGroupPtr group = device->bind(*pipeline, {&binding, 1});
  const Command dispatch{pipeline.get(), group.get(), {}, 1, 1};
  const std::vector<Command> commands = {{.target = buffer.get(), .size = 4}, dispatch, dispatch};
  const std::vector<double> nanoseconds = device->time(commands);
  ASSERT_EQ(nanoseconds.size(), 2);
  EXPECT_GT(nanoseconds[0], 0);
  int32_t sum = 0;
  device->read(*buffer, 4)->finish(&sum);
  EXPECT_EQ(sum, 2);
}

TEST_F(DeviceTest, ARecordingRunsOnlyWhenSubmitted) {
  const PipelineSource source = adder(1);
  const PipelinePtr pipeline = device->compile({&source, 1}, false)[0];
  BufferPtr buffer = device->allocate_exact(4);
  const Binding binding{buffer.get(), 0, 4};
  const BindGroupPtr group = device->bind(*pipeline, {&binding, 1});
  const Command dispatch{pipeline.get(), group.get(), {}, 1, 1};
  const RecordingPtr used = device->record({&dispatch, 1});
  const RecordingPtr dropped = device->record({&dispatch, 1});
  int32_t sum = 40;
  device->write(*buffer, 0, std::as_bytes(std::span(&sum, 1)));
  const std::vector<Command> commands = {{.recording = used.get()}, dispatch};
  device->submit(commands);
  device->read(*buffer, 4)->finish(&sum);
  EXPECT_EQ(sum, 42);

  buffer.reset();
  const RecordingPtr stale = device->record({&dispatch, 1});
  const Command late{.recording = stale.get()};
  EXPECT_TRUE(failure_of([&] { device->submit({&late, 1}); }));
  EXPECT_EQ(run_adder(device, 1, 2), 3);
}

TEST_F(DeviceTest, SmallStorageStaysOnTheHost) {
  Storage source(device, 24);
  Storage target(device, 24);
  source.write(random_bytes(24));
  target.copy_from(source, 24);
  EXPECT_EQ(contents(target), random_bytes(24));
  EXPECT_EQ(counters.buffers_created, 0);
}

TEST_F(DeviceTest, StorageRangesBehaveLikeMemory) {
  constexpr size_t kSize = 2051;
  std::mt19937 random(7);
  Bytes expected[] = {random_bytes(kSize, 1), random_bytes(kSize, 2)};
  Storage storages[] = {{device, kSize}, {device, kSize}};
  for (int i = 0; i < 2; ++i) storages[i].write(expected[i]);
  const auto offset = [&] { return random() % 3 == 0 ? 0 : random() % 512 * (1 + random() % 4); };
  for (uint32_t step = 0; step < 300; ++step) {
    const size_t target = random() % 2, source = random() % 2, to = offset(), from = offset();
    const size_t count = std::min<size_t>(random() % 1500, kSize - std::max(to, from));
    if (step % 2 == 0) {
      const Bytes bytes = random_bytes(count, step);
      storages[target].write_at(to, bytes);
      std::ranges::copy(bytes, &expected[target][to]);
    } else {
      storages[target].copy_range(to, storages[source], from, count);
      std::memmove(&expected[target][to], &expected[source][from], count);
    }
    if (step % 5 != 0) continue;
    ASSERT_TRUE(same(contents(storages[target]), expected[target])) << step;
  }
  EXPECT_EQ(failure_of([&] { storages[0].write_at(kSize, Bytes(1)); }), ErrorKind::InvalidArgument);
}

TEST_F(DeviceTest, ServesManyThreadsAtOnce) {
  const auto work = [&](int thread) {
    for (int i = 0; i < 40; ++i) EXPECT_EQ(run_adder(device, i, thread % 3), i + thread % 3);
    const Bytes sent = random_bytes(3 * kMiB, thread);
    Storage storage(device, sent.size());
    storage.write(sent);
    device->trim();
    EXPECT_TRUE(same(contents(storage), sent));
  };
  std::vector<std::future<void>> threads;
  for (int i = 0; i < 8; ++i) threads.push_back(std::async(std::launch::async, work, i));
  for (std::future<void>& thread : threads) thread.get();
  EXPECT_EQ(counters.pipelines_created, 3);
}

TEST(CopyTeam, CopiesForSeveralCallersAtOnce) {
  CopyTeam team(3);
  const auto work = [&](uint32_t seed) {
    const Bytes source = random_bytes(kMiB + seed, seed);
    for (int i = 0; i < 20; ++i) {
      Bytes target(source.size());
      team.copy(target.data(), source.data(), source.size());
      EXPECT_TRUE(same(target, source));
    }
  };
  const std::future<void> other = std::async(std::launch::async, work, 1);
  work(2);
}

TEST(DeviceFaults, EachIsAnErrorAndTheNextAttemptWorks) {
  const std::pair<const char*, ErrorKind> faults[] = {{"open", ErrorKind::Internal},
                                                      {"panic", ErrorKind::Internal},
                                                      {"shader", ErrorKind::Internal},
                                                      {"validation", ErrorKind::Internal},
                                                      {"map", ErrorKind::Internal},
                                                      {"out_of_memory", ErrorKind::OutOfMemory},
                                                      {"loss_on_submit", ErrorKind::DeviceLost},
                                                      {"loss_on_wait", ErrorKind::DeviceLost}};
  for (const auto& [name, kind] : faults) {
    DeviceTable table(SoftwarePolicy::IfNoHardware, name);
    EXPECT_EQ(failure_of([&] { run_adder(table.open(0), 1, 2); }), kind) << name;
    EXPECT_EQ(run_adder(table.open(0), 1, 2), 3) << name;
  }
}

}  // namespace
}  // namespace fuselage::gpu
