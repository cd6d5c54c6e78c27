//! Where naga's SPIR-V breaks Vulkan's rules, or asks for more than it uses.

use super::code::{Code, Id};
use spirv::{Capability, Decoration, MemoryAccess, MemorySemantics, Op, Scope, StorageClass};
use std::collections::HashSet;

fn pointer_types<'a>(code: &'a Code, to: &'a [StorageClass]) -> impl Iterator<Item = &'a [u32]> {
    (code.all(Op::TypePointer)).filter(|pointer| to.iter().any(|&class| class as u32 == pointer[1]))
}

/// Only the types of buffers may have a layout (VUID-StandaloneSpirv-None-10684).
pub fn drop_needless_layouts(code: &mut Code) {
    use StorageClass::{PushConstant, StorageBuffer, Uniform};
    let mut in_buffers: HashSet<Id> = pointer_types(code, &[PushConstant, StorageBuffer, Uniform])
        .map(|pointer| pointer[2])
        .collect();
    // A type is declared after its parts.
    for each in code.instructions.iter().rev() {
        let composite = matches!(
            each.op,
            Op::TypeStruct | Op::TypeArray | Op::TypeRuntimeArray
        );
        if composite && in_buffers.contains(&each.operands[0]) {
            in_buffers.extend(&each.operands[1..]);
        }
    }
    code.instructions.retain(|each| {
        use Decoration::{ArrayStride, ColMajor, MatrixStride, Offset};
        let decoration = match each.op {
            Op::Decorate => Decoration::from_u32(each.operands[1]),
            Op::MemberDecorate => Decoration::from_u32(each.operands[2]),
            _ => None,
        };
        !matches!(
            decoration,
            Some(ArrayStride | Offset | MatrixStride | ColMajor)
        ) || in_buffers.contains(&each.operands[0])
    });
}

/// naga asks for this with any f16. Our uniforms have none, and Adreno allows none.
pub fn drop_halves_in_uniforms(code: &mut Code) {
    let unused = [Capability::UniformAndStorageBuffer16BitAccess as u32];
    (code.instructions).retain(|each| each.op != Op::Capability || each.operands != unused);
}

/// naga's subgroup barriers name no memory that Vulkan knows. Ours guard workgroup memory.
pub fn order_workgroup_memory(code: &mut Code) {
    let of = |memory| (MemorySemantics::ACQUIRE_RELEASE | memory).bits();
    let wrong: HashSet<Id> = (code.all(Op::ControlBarrier).map(|barrier| barrier[2]))
        .filter(|&id| code.value_of(id) == Some(of(MemorySemantics::SUBGROUP_MEMORY)))
        .collect();
    if wrong.is_empty() {
        return;
    }
    let right = code.constant(of(MemorySemantics::WORKGROUP_MEMORY));
    for barrier in code.all_mut(Op::ControlBarrier) {
        if wrong.contains(&barrier[2]) {
            barrier[2] = right;
        }
    }
}

/// Matrices bring Vulkan's memory model, under which a barrier orders only the accesses that are
/// marked as shared with other threads. These are the marks that GLSL's `shared` gets.
pub fn share_workgroup_accesses(code: &mut Code) {
    if !code.needs(Capability::VulkanMemoryModel) {
        return;
    }
    let types: HashSet<Id> = pointer_types(code, &[StorageClass::Workgroup])
        .map(|pointer| pointer[0])
        .collect();
    let pointers: HashSet<Id> = (code.all(Op::Variable).chain(code.all(Op::AccessChain)))
        .filter(|result| types.contains(&result[0]))
        .map(|result| result[1])
        .collect();
    let scope = code.constant(Scope::Workgroup as u32);
    for each in &mut code.instructions {
        let (pointer, access) = match each.op {
            Op::Load | Op::CooperativeMatrixLoadKHR => (2, MemoryAccess::MAKE_POINTER_VISIBLE),
            Op::Store | Op::CooperativeMatrixStoreKHR => (0, MemoryAccess::MAKE_POINTER_AVAILABLE),
            _ => continue,
        };
        if pointers.contains(&each.operands[pointer]) {
            let marks = access | MemoryAccess::NON_PRIVATE_POINTER;
            each.operands.extend([marks.bits(), scope]);
        }
    }
}
