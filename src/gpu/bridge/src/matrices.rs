//! Which matrix units an adapter has for f16 operands with f32 sums.

use crate::patch::Shape;
use wgpu::{CooperativeScalarType, Features};

#[derive(Clone, Copy)]
pub struct MatrixUnits {
    /// Of the square matrices that shaders are written with.
    pub edge: u32,
    /// What those are split into, where the units have another shape.
    pub tile: Option<Shape>,
}

fn are_worth_using(adapter: &wgpu::Adapter) -> bool {
    // Lavapipe offers them at any vector width, but at others fails to open or crashes compiling.
    let info = adapter.get_info();
    if info.device_type == wgpu::DeviceType::Cpu && info.subgroup_max_size != 8 {
        return false;
    }
    #[cfg(not(target_vendor = "apple"))]
    if let Some(driver) = crate::vulkan_driver::Driver::of(adapter) {
        return driver.has_matrix_units;
    }
    true
}

impl MatrixUnits {
    pub fn of(adapter: &wgpu::Adapter) -> Option<Self> {
        let needed = Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16;
        if !adapter.features().contains(needed) || !are_worth_using(adapter) {
            return None;
        }
        // wgpu lists only the shapes whose sizes are 8 or 16.
        let shapes: Vec<_> = (adapter.cooperative_matrix_properties().iter())
            .filter(|each| each.ab_type == CooperativeScalarType::F16)
            .filter(|each| each.cr_type == CooperativeScalarType::F32)
            .map(|each| Shape {
                rows: each.m_size,
                columns: each.n_size,
                depth: each.k_size,
            })
            .collect();
        let split_into = |&tile: &Shape| MatrixUnits {
            edge: Shape::EDGE,
            tile: Some(tile),
        };
        // For testing the splitting on a Vulkan device that has no need of it.
        let asked = std::env::var("FUSELAGE_SPLIT_MATRICES").unwrap_or_default();
        let is_asked = |s: &&Shape| format!("{}x{}x{}", s.rows, s.columns, s.depth) == asked;
        if adapter.get_info().backend == wgpu::Backend::Vulkan && !asked.is_empty() {
            return shapes.iter().find(is_asked).map(split_into);
        }
        let squares = (shapes.iter()).filter(|s| s.rows == s.columns && s.rows == s.depth);
        let square = squares.map(|s| s.rows).max();
        let largest = shapes.iter().max_by_key(|s| s.rows * s.columns * s.depth);
        (square.map(|edge| MatrixUnits { edge, tile: None })).or(largest.map(split_into))
    }
}
