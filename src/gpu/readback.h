#pragma once

#include <memory>
#include <span>

#include "gpu/buffer_pool.h"
#include "gpu/context.h"
#include "gpu/copy_team.h"

namespace fuselage::gpu {

// Device to host, in chunks, so the host empties one while the bus moves the next.
std::unique_ptr<Readback> start_readback(std::shared_ptr<Context> context, BufferPool& stages,
                                         std::shared_ptr<CopyTeam> team, const Buffer& buffer,
                                         uint64_t bytes, const Submit& submit);

}  // namespace fuselage::gpu
