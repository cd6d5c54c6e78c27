#include "select/rates.h"

#include <fmt/format.h>

#include <sstream>

namespace fuselage {

std::string Rates::text() const {
  std::string lines = fmt::format("{} {:d} {} {} {}\n", compute_units, matrix_units_pay, dispatch,
                                  unit_bytes, tiles.size());
  for (const auto& [name, tile] : tiles)
    lines +=
        fmt::format("{} {} {} {} {}\n", tile.resident, tile.rate, tile.latency, tile.edge, name);
  return lines;
}

std::optional<Rates> Rates::parse(const std::string& text) {
  std::istringstream lines(text);
  lines.imbue(std::locale::classic());
  Rates rates;
  size_t count = 0;
  lines >> rates.compute_units >> rates.matrix_units_pay >> rates.dispatch >> rates.unit_bytes >>
      count;
  for (; lines && count > 0; --count) {
    TileRate tile{};
    std::string name;
    std::getline(lines >> tile.resident >> tile.rate >> tile.latency >> tile.edge >> std::ws, name);
    rates.tiles[name] = tile;
  }
  return lines ? std::optional(rates) : std::nullopt;
}

}  // namespace fuselage
