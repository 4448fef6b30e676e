//! Looks at this process on Linux: who has called this library, and which files are open.

use std::{
    env,
    ffi::{CStr, c_char, c_int, c_void},
    fs,
    ops::Range,
    os::unix::fs::FileTypeExt,
    slice,
    sync::{LazyLock, Mutex, PoisonError},
};

/// Enough to get through this library if it is linked into the program, and a few steps beyond.
const MOST_FRAMES: usize = 24;
const MOST_CALLERS: usize = 8;
const MOST_PYTHON_FRAMES: usize = 48;

/// A program or a library in memory.
struct Object {
    path: String,
    code: Range<usize>,
    bias: usize,
}

/// For each call on this thread's stack outside this library: its object's path, and its address in that.
pub(crate) fn callers() -> Vec<(String, u64)> {
    /// Empty if this library is linked into the program.
    static OWN_CODE: LazyLock<Range<usize>> = LazyLock::new(|| {
        let own = object_at((callers as *const ()).addr());
        own.filter(|own| own.path != *PROGRAM).map_or(0..0, |own| own.code)
    });
    let addresses = return_addresses().into_iter().filter(|address| !OWN_CODE.contains(address));
    // Asking the loader touches a page of each object, which is slow in a fork.
    static KNOWN: Mutex<Vec<Object>> = Mutex::new(Vec::new());
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let locate = |address: usize| {
        let has_it = |object: &Object| object.code.contains(&address);
        if !known.iter().any(has_it) {
            known.push(object_at(address)?);
        }
        // A return address may belong to the next line.
        let object = known.iter().find(|object| has_it(object))?;
        Some((object.path.clone(), (address - object.bias - 1) as u64))
    };
    let most = if OWN_CODE.is_empty() { MOST_FRAMES } else { MOST_CALLERS };
    addresses.take(most).filter_map(locate).collect()
}

static PROGRAM: LazyLock<String> =
    LazyLock::new(|| env::current_exe().unwrap_or_default().to_string_lossy().into());

fn return_addresses() -> Vec<usize> {
    #[expect(improper_ctypes, reason = "C never looks into the vector")]
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: extern "C" fn(*mut c_void, &mut Vec<usize>) -> c_int,
            addresses: &mut Vec<usize>,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    extern "C" fn visit(frame: *mut c_void, addresses: &mut Vec<usize>) -> c_int {
        // SAFETY: the unwinder has passed this frame.
        addresses.push(unsafe { _Unwind_GetIP(frame) });
        (addresses.len() >= MOST_FRAMES + MOST_CALLERS).into()
    }
    let mut addresses = Vec::with_capacity(MOST_FRAMES + MOST_CALLERS);
    // SAFETY: it only reads this thread's stack, and passes `addresses` on.
    unsafe { _Unwind_Backtrace(visit, &mut addresses) };
    // The outermost frame returns nowhere.
    addresses.pop_if(|address| *address == 0);
    addresses
}

fn object_at(address: usize) -> Option<Object> {
    type Search = (usize, Option<Object>);
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, own: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description with a name, and our own pointer.
        let ((address, found), info) = unsafe { (&mut *own.cast::<Search>(), &*info) };
        // SAFETY: as above.
        let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let bias = info.dlpi_addr as usize;
        let mut segments = headers
            .iter()
            .filter(|one| one.p_type == libc::PT_LOAD)
            .map(|one| bias + one.p_vaddr as usize..bias + (one.p_vaddr + one.p_memsz) as usize);
        *found = segments.find(|code| code.contains(address)).map(|code| {
            // SAFETY: as above.
            let name = unsafe { CStr::from_ptr(info.dlpi_name) }.to_string_lossy();
            Object { path: if name.is_empty() { PROGRAM.clone() } else { name.into() }, code, bias }
        });
        found.is_some().into()
    }
    let mut search: Search = (address, None);
    // SAFETY: `visit` takes that pointer for what it is.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
    search.1
}

type PyObject = *mut c_void;

/// Declares the functions of Python's stable ABI that the process has if it is an interpreter.
macro_rules! python {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[expect(non_snake_case, reason = "they are Python's names")]
        struct Python {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        static PYTHON: LazyLock<Option<Python>> = LazyLock::new(|| {
            Some(Python {
                // SAFETY: the stable ABI gives each name this type, and a null pointer becomes `None`.
                $($name: unsafe {
                    let name = concat!(stringify!($name), "\0").as_ptr().cast();
                    std::mem::transmute::<*mut c_void, Option<_>>(libc::dlsym(libc::RTLD_DEFAULT, name))
                }?,)*
            })
        });
    };
}

python! {
    Py_IsInitialized: fn() -> c_int;
    Py_IncRef: fn(PyObject);
    Py_DecRef: fn(PyObject);
    PyGILState_GetThisThreadState: fn() -> *mut c_void;
    PyGILState_Ensure: fn() -> c_int;
    PyGILState_Release: fn(c_int);
    PyErr_Occurred: fn() -> PyObject;
    PyErr_Clear: fn();
    PyEval_GetFrame: fn() -> PyObject;
    PyFrame_GetBack: fn(PyObject) -> PyObject;
    PyFrame_GetCode: fn(PyObject) -> PyObject;
    PyFrame_GetLineNumber: fn(PyObject) -> c_int;
    PyObject_GetAttrString: fn(PyObject, *const c_char) -> PyObject;
    PyUnicode_AsUTF8: fn(PyObject) -> *const c_char;
}

/// The files and lines of this thread's Python traceback, innermost first, if this process is an interpreter.
///
/// It goes by the interpreter's symbols, so that it serves mpi4py's programs too.
pub(crate) fn python_callers() -> Option<Vec<(String, u32)>> {
    let py = PYTHON.as_ref()?;
    // SAFETY: these two may be called at any time.
    if unsafe { (py.Py_IsInitialized)() == 0 || (py.PyGILState_GetThisThreadState)().is_null() } {
        return Some(Vec::new());
    }
    let mut callers = Vec::new();
    // SAFETY: the thread holds the interpreter's lock throughout, and a reference to each frame.
    unsafe {
        let lock = (py.PyGILState_Ensure)();
        let is_raising = !(py.PyErr_Occurred)().is_null();
        let mut frame = if is_raising { std::ptr::null_mut() } else { (py.PyEval_GetFrame)() };
        (py.Py_IncRef)(frame);
        while !frame.is_null() && callers.len() < MOST_PYTHON_FRAMES {
            callers.push((file_of(py, frame), (py.PyFrame_GetLineNumber)(frame) as u32));
            let outer = (py.PyFrame_GetBack)(frame);
            (py.Py_DecRef)(std::mem::replace(&mut frame, outer));
        }
        (py.Py_DecRef)(frame);
        (py.PyGILState_Release)(lock);
    }
    Some(callers)
}

/// # Safety
///
/// The thread holds the interpreter's lock and a reference to `frame`, and has no exception.
unsafe fn file_of(py: &Python, frame: PyObject) -> String {
    // SAFETY: the caller answers for it. The text lasts as long as `name`.
    unsafe {
        let code = (py.PyFrame_GetCode)(frame);
        let name = (py.PyObject_GetAttrString)(code, c"co_filename".as_ptr());
        let text = if name.is_null() { None } else { (py.PyUnicode_AsUTF8)(name).as_ref() };
        let file = text.map(|text| CStr::from_ptr(text).to_string_lossy().into_owned());
        [name, code].into_iter().for_each(|object| (py.Py_DecRef)(object));
        (py.PyErr_Clear)();
        file.unwrap_or_default()
    }
}

/// The kinds of the regular files and sockets that are open, besides the standard streams.
pub(crate) fn open_files() -> Option<Vec<fs::FileType>> {
    let entries = fs::read_dir("/proc/self/fd").ok()?.flatten();
    let others = entries.filter(|it| !matches!(it.file_name().to_str(), Some("0" | "1" | "2")));
    let kinds = others.filter_map(|entry| Some(fs::metadata(entry.path()).ok()?.file_type()));
    Some(kinds.filter(|kind| kind.is_file() || kind.is_socket()).collect())
}
