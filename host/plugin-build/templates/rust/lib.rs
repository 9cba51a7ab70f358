//! Reports the load average.

use hiprofiler_sdk::{Plugin, Result, Wake, export_plugin, files, info};

use messages::{Config, Report};

hiprofiler_sdk::include_messages!();

struct Load {
    config: Config,
}

impl Plugin for Load {
    type Config = Config;
    type Report = Report;

    fn start(config: Config) -> Result<Self> {
        info!("reporting loads of {} and more", config.min_load);
        Ok(Self { config })
    }

    fn report(&mut self, _why: Wake) -> Result<Option<Report>> {
        let text = files::read_text("/proc/loadavg")?;
        let report = parse(&text).ok_or("/proc/loadavg is in an unknown form")?;
        Ok((report.load >= self.config.min_load).then_some(report))
    }
}

export_plugin!(Load);

/// The SDK's calls work only in the sandbox, so the parsing stands apart, where `cargo test` can reach it.
fn parse(loadavg: &str) -> Option<Report> {
    let words: Vec<&str> = loadavg.split_whitespace().collect();
    let (_running, threads) = words.get(3)?.split_once('/')?;
    Some(Report {
        load: words[0].parse().ok()?,
        threads: threads.parse().ok()?,
    })
}

#[test]
fn the_load_and_the_thread_count_are_read() {
    let report = parse("0.25 0.50 0.75 2/345 6789\n").unwrap();
    assert_eq!((report.load, report.threads), (0.25, 345));
    assert_eq!(parse(""), None);
}
