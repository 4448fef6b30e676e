//! Launches the kernels of `kernels/reduce.cu`, which the driver compiles from the embedded PTX.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
};

use cudarc::{
    driver::{CudaContext, CudaFunction, CudaModule, CudaStream, LaunchConfig, PushKernelArg, sys},
    nvrtc::Ptx,
};
use rankwise_core::{
    op::{Operation, headroom},
    types::Element,
};

use super::text;
use crate::device::{Fallible, Kind, Work};

const PTX: &str = include_str!("../../kernels/reduce.ptx");
const THREADS: usize = 256;
/// The grid is sized for two passes of 16 bytes a thread.
const THREAD_BYTES: usize = 32;
/// Beyond this many blocks, threads make more.
const MOST_BLOCKS: usize = 1 << 20;

/// Those of one context. Its ranks share them, as loading one waits for all its streams.
pub(super) struct Kernels {
    context: Arc<CudaContext>,
    module: OnceLock<Fallible<Arc<CudaModule>>>,
    functions: Mutex<HashMap<String, CudaFunction>>,
    all: OnceLock<Fallible>,
}

/// The arguments that all kernels take.
struct Launch {
    name: String,
    /// The target and the two sources.
    addresses: [u64; 3],
    count: usize,
    /// The bytes of the type that the kernel is named for.
    width: usize,
    divisor: f64,
    factor: f32,
}

impl Kernels {
    pub fn of(context: &Arc<CudaContext>) -> Arc<Self> {
        static IN_USE: Mutex<BTreeMap<usize, Weak<Kernels>>> = Mutex::new(BTreeMap::new());
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let known = in_use.entry(context.cu_ctx() as usize).or_default();
        let kernels = known.upgrade().unwrap_or_else(|| {
            let (module, functions, all) = Default::default();
            Arc::new(Self { context: context.clone(), module, functions, all })
        });
        *known = Arc::downgrade(&kernels);
        kernels
    }

    pub fn load_all(&self) -> Fallible {
        let mut names = PTX.split(".entry ").skip(1).filter_map(|rest| rest.split('(').next());
        self.all
            .get_or_init(|| names.try_for_each(|name| self.function(name.into()).map(drop)))
            .clone()
    }

    /// # Safety
    ///
    /// As for [`DeviceApi::enqueue`](crate::device::DeviceApi::enqueue).
    pub unsafe fn enqueue(&self, stream: &Arc<CudaStream>, work: Work) -> Fallible {
        if let Work::Copy { from, into, bytes } = work {
            // SAFETY: the caller answers for the ranges.
            return unsafe { sys::cuMemcpyAsync(into, from, bytes, stream.cu_stream()) }
                .result()
                .map_err(text);
        }
        let Launch { name, addresses: [into, left, right], count, width, divisor, factor } =
            Launch::of(work).ok_or("no kernel does that")?;
        let blocks = (count * width).div_ceil(THREADS * THREAD_BYTES).clamp(1, MOST_BLOCKS);
        let config = LaunchConfig {
            grid_dim: (blocks as u32, 1, 1),
            block_dim: (THREADS as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        let (function, count) = (self.function(name)?, count as u64);
        let mut launch = stream.launch_builder(&function);
        launch.arg(&into).arg(&left).arg(&right).arg(&count).arg(&divisor).arg(&factor);
        // SAFETY: every kernel has this signature, and the caller answers for the ranges.
        unsafe { launch.launch(config) }.map(drop).map_err(text)
    }

    fn function(&self, name: String) -> Fallible<CudaFunction> {
        let functions = || self.functions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = functions().get(&name) {
            return Ok(function.clone());
        }
        let module =
            self.module.get_or_init(|| self.context.load_module(Ptx::from_src(PTX)).map_err(text));
        let function = module.clone()?.load_function(&name).map_err(text)?;
        functions().insert(name, function.clone());
        Ok(function)
    }
}

impl Launch {
    fn of(work: Work) -> Option<Self> {
        let launch = |verb: &str, element: Element, addresses, count| {
            let name = format!("{verb}_{}", element.name()?.replace("size", "64"));
            let bits =
                name.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?;
            let width = bits.parse::<usize>().ok()? / 8;
            Some(Self { name, addresses, count, width, divisor: 1.0, factor: 1.0 })
        };
        let scale = |(element, operation): Kind, ranks| {
            if operation == Operation::Avg { headroom(element, ranks) } else { 1.0 }
        };
        match work {
            Work::Copy { .. } => None,
            Work::Fold { kind: (element, operation), own, incoming, into, count } => {
                let is_half = matches!(element, Element::F16 | Element::Bf16);
                let element = if matches!(element, Element::F8e4m3 | Element::F8e5m2) {
                    Element::F32
                } else {
                    element
                };
                let (verb, element) = match operation {
                    Operation::Avg | Operation::SumInF32 => {
                        ("sum".into(), if is_half { Element::F32 } else { element })
                    }
                    _ => (format!("{operation:?}").to_lowercase(), element),
                };
                let launch = launch(&verb, element, [into, own, incoming], count)?;
                // Signs matter only to comparisons, and widths not at all to bits.
                Some(match operation {
                    Operation::BitAnd | Operation::BitOr | Operation::BitXor => Self {
                        name: format!("{verb}_u8"),
                        count: count * launch.width,
                        width: 1,
                        ..launch
                    },
                    Operation::Sum | Operation::Prod => {
                        Self { name: launch.name.replace("_i", "_u"), ..launch }
                    }
                    _ => launch,
                })
            }
            Work::Import { kind, from, into, count, ranks } => Some(Self {
                factor: 1.0 / scale(kind, ranks),
                ..launch("import", kind.0, [into, from, 0], count)?
            }),
            Work::Export { kind, from, into, count, ranks, terms } => Some(Self {
                divisor: if kind.1 == Operation::Avg { terms as f64 } else { 1.0 },
                factor: scale(kind, ranks),
                ..launch("export", kind.0, [into, from, 0], count)?
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_operator_has_its_kernels_in_the_ptx() {
        use Operation::*;
        for &element in
            Element::ALL.iter().filter(|element| **element != Element::Other && !element.is_own())
        {
            let operations: &[Operation] = match element {
                Element::F16 | Element::Bf16 | Element::F8e4m3 | Element::F8e5m2 => {
                    &[Sum, Prod, Min, Max, Avg, SumInF32]
                }
                Element::F32 | Element::F64 => &[Sum, Prod, Min, Max, Avg],
                _ => &[Sum, Prod, Min, Max, BitAnd, BitOr, BitXor],
            };
            for kind in operations.iter().map(|&operation| (element, operation)) {
                let (from, into, count, ranks) = (0, 0, 1, 1);
                let mut works = vec![Work::Fold { kind, own: 0, incoming: 0, into, count }];
                works.extend(matches!(kind.1, Avg | SumInF32).then_some(Work::Export {
                    kind,
                    from,
                    into,
                    count,
                    ranks,
                    terms: 1,
                }));
                works.extend((kind.1 == SumInF32).then_some(Work::Import {
                    kind,
                    from,
                    into,
                    count,
                    ranks,
                }));
                for name in works.into_iter().map(|work| Launch::of(work).unwrap().name) {
                    assert!(PTX.contains(&format!(".entry {name}(")), "{kind:?} needs {name}");
                }
            }
        }
    }
}
