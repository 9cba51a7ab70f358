//! What the kernel reads when a probe fires. All sites of an event must have the same fields, with no gaps between them:
//! the site in 4 bytes, [`WORDS`] words, and perhaps a text.

use hiprofiler_stacks::Arch;
use hiprofiler_stacks::probing::{MOST_ARGUMENTS, Operand};

/// Two that tell the call, the result, and the arguments.
pub const WORDS: usize = 3 + MOST_ARGUMENTS;
const NOTHING: &str = "\\0";

/// What is the same at a call's start and at its end, and not for another call that is under way.
#[derive(Clone, Copy)]
pub enum Call {
    /// The stack pointer and the return address.
    OnStack,
    OfGoroutine,
    /// Its thread, which every record has.
    InKernel,
}

/// Without `arguments`, no value of the program's is read.
pub fn of(site: usize, call: Call, arguments: Option<&[Operand]>, text: Option<&Operand>) -> String {
    let (return_address, goroutine, result) = match Arch::HOST {
        Arch::X86_64 => ("+0(%sp)", "%r14", "%ax"),
        Arch::Aarch64 | Arch::Arm => ("%x30", "%x28", "%x0"),
    };
    let identity = match call {
        Call::OnStack => ["%sp", return_address],
        Call::OfGoroutine => [goroutine, NOTHING],
        Call::InKernel => [NOTHING; 2],
    };
    let values =
        arguments.into_iter().flat_map(|arguments| [result.into()].into_iter().chain(arguments.iter().map(fetch)));
    let words = identity.map(String::from).into_iter().chain(values).chain(std::iter::repeat(NOTHING.into()));
    let words = String::from_iter(words.take(WORDS).enumerate().map(|(index, word)| format!(" w{index}={word}:u64")));
    let text = text.map(|operand| format!(" text=+0({}):string", fetch(operand)));
    format!("site=\\{site}:u32{words}{}", text.unwrap_or_default())
}

fn fetch(operand: &Operand) -> String {
    // The name comes from the helper, which has read a file that is not trusted.
    let is_plain = |name: &str| name.len() < 8 && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match operand {
        Operand::Register(name) if is_plain(name) => format!("%{name}"),
        Operand::Memory(name, distance) if is_plain(name) => format!("{distance:+}(%{name})"),
        Operand::Constant(value) => format!("\\{value}"),
        _ => NOTHING.into(),
    }
}
