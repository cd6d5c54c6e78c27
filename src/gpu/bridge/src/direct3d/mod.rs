//! Direct3D 12's adapters and shaders. wgpu keeps the bytecode that it compiles to itself, so
//! shaders are compiled here, where the result can be handed out for a cache.

mod compiler;
mod hlsl;

use crate::adapter::list_adapters;
use crate::failure::{Failure, Status};
use compiler::{Compiler, DxcLibrary};
pub use hlsl::Shader;
use naga::back::hlsl::ShaderModel;
use std::hash::{DefaultHasher, Hash, Hasher};
use wgpu::{Adapter, Backends, DeviceType, Dx12Compiler};
use windows::Win32::Graphics::Direct3D12 as d3d12;

fn adapters_for(shader_compiler: Dx12Compiler) -> Vec<Adapter> {
    let mut options = wgpu::BackendOptions::default();
    options.dx12.shader_compiler = shader_compiler;
    list_adapters(Backends::DX12, options)
}

/// The adapters, and the DXC that serves them. With DXC, wgpu hides GPUs whose drivers lack shader
/// model 6, so FXC serves a machine that has no other.
pub fn adapters() -> (Vec<Adapter>, Toolset) {
    let has_hardware = |adapters: &[Adapter]| {
        (adapters.iter()).any(|adapter| adapter.get_info().device_type != DeviceType::Cpu)
    };
    let dxc = DxcLibrary::shipped();
    let path = dxc.and_then(|dxc| dxc.path.to_str()).map(String::from);
    let modern = path.map(|dxc_path| adapters_for(Dx12Compiler::DynamicDxc { dxc_path }));
    let modern = modern.unwrap_or_default();
    if !has_hardware(&modern) {
        let old = adapters_for(Dx12Compiler::Fxc);
        if modern.is_empty() || has_hardware(&old) {
            return (old, Toolset(None));
        }
    }
    (modern, Toolset(dxc))
}

/// Which compiler an instance's adapters were listed for.
#[derive(Clone, Copy)]
pub struct Toolset(Option<&'static DxcLibrary>);

impl Toolset {
    pub fn name(self) -> String {
        let any_model = |dxc| Compiler::Dxc(dxc, ShaderModel::V6_0);
        match (self.0, DxcLibrary::shipped()) {
            (None, Some(_)) => "fxc (old driver)".into(),
            (dxc, _) => dxc.map_or(Compiler::Fxc, any_model).name(),
        }
    }

    /// Nothing for a device of another back end.
    pub unsafe fn compiler_for(self, gpu: &wgpu::Device) -> Option<ShaderCompiler> {
        let device = gpu.as_hal::<wgpu::hal::api::Dx12>()?;
        let modern = |dxc| Compiler::Dxc(dxc, highest_model(device.raw_device()));
        Some(ShaderCompiler(self.0.map_or(Compiler::Fxc, modern)))
    }
}

/// Up to 6.8, which every DXC that is accepted knows.
unsafe fn highest_model(device: &d3d12::ID3D12Device) -> ShaderModel {
    use ShaderModel::*;
    const MODELS: [ShaderModel; 9] = [V6_0, V6_1, V6_2, V6_3, V6_4, V6_5, V6_6, V6_7, V6_8];
    // Windows refuses to be asked about a model that is newer than itself.
    let ask = |minor: usize| {
        let mut data = d3d12::D3D12_FEATURE_DATA_SHADER_MODEL {
            HighestShaderModel: d3d12::D3D_SHADER_MODEL(0x60 + minor as i32),
        };
        let (place, size) = (std::ptr::from_mut(&mut data).cast(), size_of_val(&data));
        (device.CheckFeatureSupport(d3d12::D3D12_FEATURE_SHADER_MODEL, place, size as u32)).ok()?;
        MODELS.get(usize::try_from(data.HighestShaderModel.0 - 0x60).ok()?)
    };
    *(0..MODELS.len()).rev().find_map(ask).unwrap_or(&V6_0)
}

pub struct ShaderCompiler(Compiler);

impl ShaderCompiler {
    /// Gives `build` a module: of `cached` if that is current and `build` accepts it, else of fresh
    /// bytecode, in which case the new cache entry is returned too.
    pub unsafe fn with_module<T>(
        &self,
        gpu: &wgpu::Device,
        shader: &Shader,
        cached: &[u8],
        build: impl Fn(&wgpu::ShaderModule) -> Result<T, Failure>,
    ) -> Result<(T, Option<Vec<u8>>), Failure> {
        let compiler = self.0;
        let hlsl = hlsl::translate(shader, compiler.model())
            .map_err(|error| Failure(Status::Failed, error.to_string()))?;
        let build_from = |bytecode: &[u8]| {
            let entry_point = wgpu::PassthroughShaderEntryPoint {
                name: "main".into(),
                workgroup_size: hlsl.workgroup_size.into(),
            };
            let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
                dxil: Some(bytecode.into()),
                entry_points: vec![entry_point].into(),
                ..Default::default()
            };
            build(&gpu.create_shader_module_passthrough(descriptor))
        };
        // An entry begins with a hash of all that its bytecode was made from.
        let mut origin = DefaultHasher::new();
        (compiler.name(), compiler.model().to_str(), &hlsl.text).hash(&mut origin);
        let origin = origin.finish().to_le_bytes();
        if let Some(Ok(built)) = cached.strip_prefix(&origin).map(build_from) {
            return Ok((built, None));
        }
        let bytecode = compiler.compile(&hlsl.text)?;
        Ok((build_from(&bytecode)?, Some([&origin, &*bytecode].concat())))
    }
}
