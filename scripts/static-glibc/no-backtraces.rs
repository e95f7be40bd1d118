// build-release.sh appends this to the source. A stripped binary has no names
// to put in a backtrace, and an empty one lets the optimiser drop the 200 KB of
// the standard library that would look for them. A panic still prints its message.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn _Unwind_Backtrace(_visit: *mut libc::c_void, _state: *mut libc::c_void) -> libc::c_int {
    const END_OF_STACK: libc::c_int = 5;
    END_OF_STACK
}
