//! What slices are called without their arguments, and what OpenHarmony's well-known ones mean.

use std::borrow::Cow;

/// Each name, as a slice begins, and its meaning. Anything but a letter may follow the name.
const WELL_KNOWN: [(&str, &str); 41] = [
    ("OnVsyncEvent", "the vsync starts a frame"),
    ("FlushVsync", "the frame's input, tasks and drawing"),
    ("UITaskScheduler::FlushTask", "layout, rendering and animation"),
    ("FlushLayoutTask", "the layout pass"),
    ("Build", "building a node"),
    ("Measure", "measuring a node"),
    ("Layout", "placing a node"),
    ("ListLayoutAlgorithm::MeasureListItem", "measuring a list item"),
    ("FlushRenderTask", "rendering the dirty nodes"),
    ("FrameNode::RenderTask", "rendering a node"),
    ("FlushMessages", "sending commands to the render service"),
    ("RequestNextVSync", "asking for another frame"),
    ("RSMainThread::DoComposition", "composing a frame"),
    ("RSMainThread::ProcessCommand", "applying the apps' commands"),
    ("Animate", "stepping animations"),
    ("RSMainThread::CalcOcclusion", "finding what is hidden"),
    ("ProcessDisplayRenderNode", "composing a display"),
    ("ProcessSurfaceNode", "composing a surface"),
    ("AcquireBuffer", "taking a buffer"),
    ("Repaint", "composing in hardware"),
    ("Redraw", "composing the slow way, without the hardware"),
    ("RenderFrame", "drawing on the GPU"),
    ("SwapBuffers", "flipping buffers"),
    ("Commit", "submitting to the screen"),
    ("OnIdle", "idle-time work with a deadline"),
    ("expiringItem_", "building list items ahead"),
    ("List predict", "queuing predicted layout"),
    ("Builder:BuildLazyItem", "creating a list item on demand"),
    ("CustomNode:BuildRecycle", "reusing a list item"),
    ("ExecuteJS", "running script"),
    ("PageRouterManager::RunPage", "routing to a page"),
    ("PageRouterManager::LoadPage", "loading a page"),
    ("JsiDeclarativeEngine::LoadPageSource", "compiling a page's script"),
    ("JsiDeclarativeEngine::LoadJsWithModule", "running a page's code"),
    ("CustomNode:OnAppear", "a component's appear callback"),
    ("CustomNode:BuildItem", "building a component's children"),
    ("FlushPipelineWithoutAnimation", "flushing the pipeline"),
    ("ViewChangeCallback", "the view changed size"),
    ("binder transaction", "a call to another process"),
    ("binder reply", "serving another process's call"),
    ("Choreographer#doFrame", "an Android frame"),
];

fn well_known(name: &str) -> Option<(&'static str, &'static str)> {
    WELL_KNOWN.into_iter().find(|(known, _)| {
        // A plain word such as `Commit` also begins other apps' names, such as `Commit transaction`.
        let is_plain_word = known.chars().skip(1).all(|letter| letter.is_ascii_lowercase() || letter == ' ');
        name.strip_prefix(known).is_some_and(|rest| match rest.chars().next() {
            Some(next) if is_plain_word => next == '[',
            next => !next.is_some_and(|next| next.is_alphanumeric() || rest.starts_with("::")),
        })
    })
}

/// What a well-known slice means, in a few words.
pub fn meaning(name: &str) -> Option<&'static str> {
    well_known(name).map(|(_, meaning)| meaning)
}

/// A name without its arguments. Of a name that is not well known, square brackets go, and numbers become `#`.
///
/// ```
/// use hiprofiler_analysis::reports::slice_names::group;
///
/// assert_eq!(group("Build[Text][self:12][parent:4]"), "Build");
/// assert_eq!(group("ProcessSurfaceNode:launcher"), "ProcessSurfaceNode");
/// assert_eq!(group("decode utf8 [3 of 4] size=0x1f00, 1.5ms"), "decode utf8 size=#, #ms");
/// assert_eq!(group("Commit transaction 7"), "Commit transaction #");
/// ```
pub fn group(name: &str) -> Cow<'_, str> {
    if let Some((known, _)) = well_known(name) {
        return known.into();
    }
    if !name.contains(|letter: char| letter == '[' || letter.is_ascii_digit()) {
        return name.into();
    }
    let (mut kept, mut rest) = (String::new(), name);
    while let Some(next) = rest.chars().next() {
        // Brackets at the start are a tag, which may be all that tells two names apart.
        if let Some((_, after)) =
            rest.strip_prefix('[').filter(|_| !kept.is_empty()).and_then(|rest| rest.split_once(']'))
        {
            kept.truncate(kept.trim_end().len());
            rest = after;
        } else if next.is_ascii_digit() && !kept.ends_with(char::is_alphanumeric) {
            kept.push('#');
            rest = match rest.strip_prefix("0x") {
                Some(digits) => digits.trim_start_matches(|digit: char| digit.is_ascii_hexdigit()),
                None => rest.trim_start_matches(|digit: char| digit.is_ascii_digit() || digit == '.'),
            };
        } else {
            kept.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    kept.into()
}
