// How fast a device is at what selection has to weigh.
#pragma once

#include <map>
#include <optional>
#include <string>

namespace fuselage {

struct TileRate {
  int resident;    // workgroups that run at once on a compute unit
  double rate;     // multiply-adds a microsecond on one compute unit that is kept busy
  double latency;  // microseconds that one slab takes at least
  double edge;     // what starting and storing cost, in slabs
};

// The defaults, and the tiles' own in tiles.cc, serve until a device is tuned.
struct Rates {
  int compute_units = 0;  // 0 unless tuned
  bool matrix_units_pay = true;
  double dispatch = 2.5;                  // microseconds
  double unit_bytes = 26e3;               // that a compute unit reads or writes in a microsecond
  std::map<std::string, TileRate> tiles;  // by Tiling::text

  std::string text() const;
  static std::optional<Rates> parse(const std::string& text);
};

}  // namespace fuselage
