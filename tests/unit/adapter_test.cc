#include "gpu/adapter.h"

#include <gtest/gtest.h>

namespace fuselage::gpu {
namespace {

constexpr uint32_t kNvidia = 0x10DE;
constexpr uint32_t kIntel = 0x8086;

Identity card_at(const char* pci_address) { return {kNvidia, 0x2684, pci_address, 0}; }
Identity card_with(uint64_t luid) { return {kNvidia, 0x2684, "", luid}; }

Adapter adapter(const char* name, Identity identity, const char* backend = "vulkan",
                AdapterKind kind = AdapterKind::Discrete) {
  return {.name = name, .backend = backend, .kind = kind, .identity = std::move(identity)};
}

Adapter software(const char* name) {
  return adapter(name, {0x10005}, "vulkan", AdapterKind::Software);
}

using Names = std::vector<std::string>;
Names chosen(std::vector<Adapter> found, SoftwarePolicy policy = SoftwarePolicy::IfNoHardware) {
  Names names;
  for (const Adapter& kept : choose_adapters(std::move(found), policy)) names.push_back(kept.name);
  return names;
}

using Matches = std::vector<std::optional<size_t>>;
Matches matched(const std::vector<Adapter>& adapters, const std::vector<Identity>& hardware) {
  return match_hardware(adapters, hardware);
}

TEST(ChooseAdapters, PutsDiscreteFirstAndLargerFirst) {
  Adapter large = adapter("large", card_at("0000:65:00.0"));
  large.memory_bytes = 24;
  EXPECT_EQ(chosen({adapter("integrated", {kIntel, 1}, "vulkan", AdapterKind::Integrated),
                    adapter("small", card_at("0000:01:00.0")), large}),
            (Names{"large", "small", "integrated"}));
}

TEST(ChooseAdapters, NumbersTwinsByAddressWhateverTheDriverOrder) {
  const Adapter a = adapter("a", card_at("0000:17:00.0"));
  const Adapter b = adapter("b", card_at("0000:65:00.0"));
  EXPECT_EQ(chosen({a, b}), (Names{"a", "b"}));
  EXPECT_EQ(chosen({b, a}), (Names{"a", "b"}));
}

TEST(ChooseAdapters, ListsAGpuWithTwoDriversOnce) {
  EXPECT_EQ(
      chosen({adapter("one", card_at("0000:03:00.0")), adapter("two", card_at("0000:03:00.0"))}),
      Names{"one"});
}

TEST(ChooseAdapters, ListsWindowsTwinsOnceEachAndPrefersVulkan) {
  EXPECT_EQ(chosen({adapter("dx 1", card_with(1), "dx12"), adapter("dx 2", card_with(2), "dx12"),
                    adapter("dx 3", card_with(3), "dx12"), adapter("vk 2", card_with(2)),
                    adapter("vk 1", card_with(1))}),
            (Names{"vk 1", "vk 2", "dx 3"}));
}

TEST(ChooseAdapters, PairsTwinsOffAcrossBackEndsWithoutAddresses) {
  EXPECT_EQ(chosen({adapter("vk 1", card_with(0)), adapter("vk 2", card_with(0)),
                    adapter("dx 1", card_with(1), "dx12"), adapter("dx 2", card_with(2), "dx12")}),
            (Names{"vk 1", "vk 2"}));
}

TEST(ChooseAdapters, KeepsEachGpusOwnOtherBackEnd) {
  const std::vector<Adapter> gpus =
      choose_adapters({adapter("dx 2", card_with(2), "dx12"), adapter("dx 1", card_with(1), "dx12"),
                       adapter("vk 1", card_with(1)), adapter("vk 1 again", card_with(1)),
                       adapter("vk 2", card_with(2)), adapter("vk 3", card_with(3))},
                      SoftwarePolicy::IfNoHardware);
  const auto through = [&](std::string_view backend) {
    Names names;
    for (const Adapter& gpu : gpus) names.push_back(gpu.through(backend).name);
    return names;
  };
  EXPECT_EQ(through(""), (Names{"vk 1", "vk 2", "vk 3"}));
  EXPECT_EQ(through("vulkan"), through(""));
  EXPECT_EQ(through("dx12"), (Names{"dx 1", "dx 2", "vk 3"}));
}

TEST(ChooseAdapters, PrefersDirect3dToVulkanLayeredOverIt) {
  EXPECT_EQ(chosen({adapter("Microsoft Direct3D12 (card)", card_with(1)),
                    adapter("card", card_with(1), "dx12")}),
            Names{"card"});
}

TEST(Qualcomm, IsOneGpuUnderBothOfItsVendorIds) {
  const Identity vulkan{0x5143, 0x43050C01, "", 9};
  const Identity windows{0x4D4F4351, 0x36334330, "", 9};
  EXPECT_EQ(chosen({adapter("dx", windows, "dx12"), adapter("vk", vulkan)}), Names{"vk"});
  EXPECT_EQ(matched({adapter("vk", vulkan)}, {card_with(1), windows}), Matches{1});
  EXPECT_EQ(vendor_name(vulkan.vendor_id), "Qualcomm");
  EXPECT_EQ(vendor_name(windows.vendor_id), "Qualcomm");
}

TEST(Drawbacks, NameTheOldShaderCompiler) {
  Adapter card = adapter("card", card_with(1), "dx12");
  card.shader_compiler = "dxc 1.8";
  EXPECT_EQ(drawbacks(card), Names{});
  card.shader_compiler = "fxc";
  ASSERT_EQ(drawbacks(card).size(), 1);
  EXPECT_NE(drawbacks(card)[0].find("dxcompiler.dll"), std::string::npos);
  card.shader_compiler = "fxc (old driver)";
  EXPECT_NE(drawbacks(card).at(0).find("shader model 6"), std::string::npos);
}

TEST(ChooseAdapters, FollowsTheSoftwarePolicy) {
  const std::vector<Adapter> mixed = {software("soft"), adapter("hard", card_with(1))};
  EXPECT_EQ(chosen(mixed), Names{"hard"});
  EXPECT_EQ(chosen(mixed, SoftwarePolicy::Always), (Names{"hard", "soft"}));
  EXPECT_EQ(chosen({software("a"), software("b")}), (Names{"a", "b"}));
  EXPECT_EQ(chosen({software("a")}, SoftwarePolicy::Never), Names{});
}

TEST(MatchHardware, KeepsLinuxTwinsApartByPciAddress) {
  EXPECT_EQ(matched({adapter("a", card_at("0000:17:00.0")), adapter("b", card_at("0000:b3:00.0"))},
                    {{0x1A03, 0x2000, "0000:02:00.0"},  // a server's display chip, with no adapter
                     card_at("0000:B3:00.0"),
                     card_at("0000:17:00.0")}),
            (Matches{2, 1}));
}

TEST(MatchHardware, KeepsWindowsTwinsApartByLuid) {
  EXPECT_EQ(matched({adapter("a", card_with(70'001)), adapter("b", card_with(70'002), "dx12")},
                    {card_with(70'002), card_with(70'001)}),
            (Matches{1, 0}));
}

TEST(MatchHardware, LeavesUnlistedAdaptersUnmatched) {
  const std::vector<Adapter> adapters = {adapter("a", card_at("0000:17:00.0")), software("b")};
  EXPECT_EQ(matched(adapters, {}), Matches(2));
  EXPECT_EQ(matched(adapters, {card_at("0000:65:00.0")}), Matches(2));
  EXPECT_EQ(matched(adapters, {{kIntel, 1, "0000:17:00.0"}}), Matches(2));
}

TEST(MatchHardware, TrustsIdsAloneOnlyWhereThereIsNoTwin) {
  const Adapter unplaced = adapter("a", card_at(""));
  EXPECT_EQ(matched({unplaced}, {card_at("0000:17:00.0")}), Matches{0});
  EXPECT_EQ(matched({unplaced}, {card_at("0000:17:00.0"), card_at("0000:65:00.0")}), Matches(1));
  EXPECT_EQ(matched({unplaced, unplaced}, {card_at("0000:17:00.0")}), Matches(2));
}

}  // namespace
}  // namespace fuselage::gpu
