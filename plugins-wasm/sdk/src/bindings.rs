//! The generated side of the core contract. Each probe's module generates its own.

#![allow(missing_docs, clippy::all, clippy::allow_attributes_without_reason, reason = "generated")]

wit_bindgen::generate!({
    path: "../../wit/plugin",
    inline: "package hiprofiler:sdk; world sdk {
        include hiprofiler:plugin/plugin@1.0.0;
        import hiprofiler:plugin/types@1.0.0;
    }",
    generate_all,
    generate_unused_types: true,
    pub_export_macro: true,
    default_bindings_module: "::hiprofiler_sdk::bindings",
});
