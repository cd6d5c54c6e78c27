//! Changes to naga's SPIR-V: repairs that make it valid, and what WGSL cannot say.

mod code;
mod fragments;
mod repairs;
mod tiles;

use code::Code;
use spirv::{Capability, LoopControl, Op};
pub use tiles::Shape;

#[derive(Clone, Copy, Default)]
pub struct Wishes {
    /// That the driver unroll no loop.
    pub rolled: bool,
    /// The device's own tile, where it is smaller than the shader's.
    pub tile: Option<Shape>,
}

pub struct Patched {
    pub words: Vec<u32>,
    pub uses_subgroups: bool,
}

/// Gives nothing for code that is not of the form that our templates lead to.
pub fn patch(words: &[u32], wishes: Wishes) -> Option<Patched> {
    let mut code = Code::parse(words)?;
    repairs::drop_needless_layouts(&mut code);
    repairs::drop_halves_in_uniforms(&mut code);
    repairs::order_workgroup_memory(&mut code);
    fragments::open(&mut code)?;
    if let Some(tile) = wishes.tile {
        tiles::split(&mut code, tile)?;
    }
    repairs::share_workgroup_accesses(&mut code);
    if wishes.rolled {
        for merge in code.all_mut(Op::LoopMerge) {
            merge[2] = LoopControl::DONT_UNROLL.bits();
        }
    }
    Some(Patched {
        uses_subgroups: code.needs(Capability::GroupNonUniform)
            || code.needs(Capability::CooperativeMatrixKHR),
        words: code.assemble(),
    })
}
