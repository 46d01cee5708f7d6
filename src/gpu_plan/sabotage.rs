//! Lets a test make a kernel stop early, as a driver's watchdog would.

use std::cell::Cell;

thread_local! {
    /// It names an entry point, and a condition on `workgroup` under which it returns at once.
    pub(crate) static SABOTAGE: Cell<Option<(&'static str, &'static str)>> = const { Cell::new(None) };
}

/// Gives a shader with this thread's sabotage in it.
pub(crate) fn sabotaged(mut source: String) -> String {
    let Some((entry, condition)) = SABOTAGE.get() else { return source };
    let Some(start) = source.find(&format!(")\nfn {entry}(")) else { return source };
    let body = start + source[start..].find("{\n").unwrap() + 2;
    let parameter = source[start..body].split_once("(workgroup_id) ").map(|(_, rest)| rest);
    let name = parameter.map_or("vec3(0u)", |rest| rest.split_once(':').unwrap().0);
    let early_return = format!("if {} {{ return; }}\n", condition.replace("workgroup", name));
    source.insert_str(body, &early_return);
    source
}
