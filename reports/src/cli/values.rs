//! The spelling and help of each plain enum that a flag takes.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::history::Order;
use crate::{export, render};

macro_rules! flag_values {
    ($kind:ty { $($variant:ident: $name:literal $(| $alias:literal)? => $help:literal,)* }) => {
        impl ValueEnum for $kind {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self {
                    $(Self::$variant => PossibleValue::new($name)$(.alias($alias))?.help($help),)*
                })
            }
        }
    };
}

flag_values!(render::Format {
    Table: "table" => "For a terminal",
    Full: "full" => "For a terminal, with every metric and difference",
    Markdown: "markdown" | "md" => "For a pull request",
    Json: "json" => "For scripts",
    Csv: "csv" => "For spreadsheets: one row for each metric, with warnings on stderr",
    Html: "html" => "One page with charts, which needs no other file and no network",
});

flag_values!(export::Format {
    Csv: "csv" => "For spreadsheets",
    Parquet: "parquet" => "For data frames",
    Hlog: "hlog" => "An HdrHistogram interval log: one histogram for each run and latency",
    OpenMetrics: "openmetrics" | "om" => "The history with its times, for Prometheus and Grafana",
    Json: "json" | "jsonl" => "Whole runs in one file, which `report diff` and `report import` read",
});

flag_values!(Order {
    Date: "date" | "time" => "When the runs were made",
    Version: "version" => "The version number in their labels",
});
