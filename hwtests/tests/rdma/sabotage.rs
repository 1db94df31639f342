//! Breaks the virtual machine's network for a while. A real machine's is left alone.

use testkit::{command, is_in_vm, is_rank, output_of, skip};

/// The device whose port [`port_down`] makes.
pub const DEAD_DEVICE: &str = "rxe_dead";

/// It is mended on drop.
pub struct Sabotage {
    remedy: String,
}

/// Treats what every device sends as `tc netem` does with these options.
pub fn netem(options: &str) -> Option<Sabotage> {
    let on_all = |action: &str| format!("cd /sys/class/net; for link in eth*; do tc qdisc {action}; done");
    Sabotage::new(&on_all(&format!("add dev $link root netem {options}")), on_all("del dev $link root"))
}

/// Loses that percentage of packets, repeats as many, and lets as many overtake others.
pub fn spoil(percent: u32) -> Option<Sabotage> {
    // Only delayed packets can be overtaken, and the reordered ones are not delayed.
    netem(&format!("loss {percent}% duplicate {percent}% delay 1ms reorder {percent}%"))
}

pub fn port_down() -> Option<Sabotage> {
    let harm = format!("ip link add dead type dummy; rdma link add {DEAD_DEVICE} type rxe netdev dead");
    Sabotage::new(&harm, format!("rdma link del {DEAD_DEVICE}; ip link del dead"))
}

impl Sabotage {
    /// On a real machine it says that the test is skipped.
    fn new(harm: &str, remedy: String) -> Option<Self> {
        if !is_in_vm() {
            skip("it would break this machine's network; run it under hwtests/softroce-vm");
            return None;
        }
        run(harm);
        Some(Self { remedy })
    }
}

impl Drop for Sabotage {
    fn drop(&mut self) {
        run(&self.remedy);
    }
}

fn run(script: &str) {
    if !is_rank() {
        output_of(command("sh -ec").arg(script));
    }
}
