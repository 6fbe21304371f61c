// A program that is only named and never run.
#![no_std]
#![no_main]

static mut SINK: u64 = 0;

#[inline(always)]
fn poke(value: u64) {
    unsafe { core::ptr::write_volatile(core::ptr::addr_of_mut!(SINK), value) }
}

#[inline(never)]
fn widen<T: Into<u64>>(value: T) {
    poke(value.into() * 3)
}

#[inline(never)]
fn without_inlined_code(value: u64) -> u64 {
    value ^ 77
}

#[no_mangle]
pub extern "C" fn _start(seed: u64) -> ! {
    loop {
        widen(seed as u8);
        widen(seed as u32);
        poke(without_inlined_code(seed));
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
