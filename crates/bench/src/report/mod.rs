//! A benchmark's results as a table, as JSON, and as charts that need no script and no network.

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use serde::{Serialize, Serializer};
use serde_json::Value;

const TEMPLATES: [(&str, &str); 4] = [
    ("page", include_str!("page.html")),
    ("bars", include_str!("bars.svg")),
    ("timeline", include_str!("timeline.html")),
    ("colors", include_str!("colors.css")),
];

/// What a benchmark found.
#[derive(Debug, Serialize)]
pub struct Report {
    pub(crate) title: &'static str,
    /// The model and the machine, in one line.
    pub summary: String,
    /// The titles of the table's columns.
    pub columns: [&'static str; 8],
    /// Its cells.
    pub rows: Vec<[String; 8]>,
    /// What a reader of the table should know.
    pub notes: Vec<String>,
    /// Every figure, unrounded.
    #[serde(skip)]
    pub json: Value,
    /// What the page opens with.
    pub(crate) headlines: Vec<Headline>,
    /// How to read the bars.
    pub(crate) legend: &'static str,
    pub(crate) bars: Vec<Bars>,
    pub(crate) timelines: Vec<Timeline>,
}

/// A result in large type, between what it is about and the figures behind it.
#[derive(Debug, Serialize)]
pub(crate) struct Headline {
    pub title: String,
    pub result: String,
    pub detail: String,
}

/// Bars on one scale, which starts at 0.
#[derive(Debug, Serialize)]
pub(crate) struct Bars {
    pub title: String,
    pub unit: String,
    /// Where a dashed line crosses them.
    pub mark: Option<f64>,
    pub bars: Vec<Bar>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Bar {
    pub label: String,
    pub series: Series,
    pub value: f64,
    /// The ends of the error bar.
    pub span: [f64; 2],
    pub remark: String,
}

/// A value for each request.
#[derive(Debug, Serialize)]
pub(crate) struct Timeline {
    pub title: String,
    pub lines: Vec<Line>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Line {
    pub label: String,
    pub series: Series,
    pub values: Vec<f64>,
}

/// Whose figure it is. It is written as the class that gives its color.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Series {
    Ours,
    /// skipfill without its cache.
    Off,
    Peer(usize),
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Self::Ours => "ours",
            Self::Off => "off",
            Self::Peer(index) => ["first-peer", "second-peer", "third-peer"][index % 3],
        })
    }
}

impl Report {
    /// One self-contained page, with the charts and the table.
    pub fn html(&self) -> String {
        self.render("page")
    }

    /// The bar chart as an image, of a fixed width.
    pub fn svg(&self) -> String {
        self.render("bars")
    }

    fn render(&self, template: &str) -> String {
        let mut environment = Environment::new();
        // Names come from files and from other servers.
        environment.set_auto_escape_callback(|_| AutoEscape::Html);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_filter("figure", figure);
        let mut render = || {
            TEMPLATES.into_iter().try_for_each(|(name, source)| environment.add_template(name, source))?;
            environment.get_template(template)?.render(Serde(self))
        };
        render().expect("the templates fit the report") + "\n"
    }
}

/// Three significant digits, or all the whole ones.
pub(crate) fn figure(value: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&bound| value.abs() < bound).count();
    format!("{value:.decimals$}")
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub(crate) fn times(ratio: f64) -> String {
    format!("{}×", figure(ratio))
}
