//! Frames of one shape as the row groups of a Parquet file.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use polars_core::prelude::{Column, DataFrame, DataType as FrameType};

use super::table::DATE;

pub fn write(mut frames: impl Iterator<Item = Result<DataFrame>>, out: impl Write + Send) -> Result<()> {
    let first = frames.next().context("there is nothing to export")??;
    let fields = first.get_columns().iter().map(field).collect::<Result<_>>()?;
    let schema = Type::group_type_builder("servemark").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
    for frame in [Ok(first)].into_iter().chain(frames) {
        let mut group = file.next_row_group()?;
        for column in frame?.get_columns() {
            let writer = group.next_column()?.expect("every frame has the first one's columns");
            match column.dtype() {
                FrameType::Float64 => put::<DoubleType>(writer, column.f64()?.iter())?,
                FrameType::Int64 => put::<Int64Type>(writer, column.i64()?.iter())?,
                FrameType::Boolean => put::<BoolType>(writer, column.bool()?.iter())?,
                _ => put::<ByteArrayType>(writer, column.str()?.iter().map(|cell| cell.map(Into::into)))?,
            }
        }
        group.close()?;
    }
    Ok(file.into_inner()?.flush()?)
}

fn field(column: &Column) -> Result<Arc<Type>> {
    let timestamp = LogicalType::Timestamp { is_adjusted_to_u_t_c: true, unit: TimeUnit::MICROS };
    let (physical, logical) = match column.dtype() {
        FrameType::Int64 if column.name() == DATE => (Physical::INT64, Some(timestamp)),
        FrameType::Int64 => (Physical::INT64, None),
        FrameType::Float64 => (Physical::DOUBLE, None),
        FrameType::Boolean => (Physical::BOOLEAN, None),
        _ => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let field = Type::primitive_type_builder(column.name(), physical).with_repetition(Repetition::OPTIONAL);
    Ok(Arc::new(field.with_logical_type(logical).build()?))
}

fn put<T: DataType>(
    mut column: SerializedColumnWriter,
    cells: impl IntoIterator<Item = Option<T::T>>,
) -> Result<()> {
    let mut present = Vec::new();
    let mut values = Vec::new();
    for cell in cells {
        present.push(i16::from(cell.is_some()));
        if let Some(value) = cell {
            values.push(value);
        }
    }
    column.typed::<T>().write_batch(&values, Some(&present), None)?;
    Ok(column.close()?)
}
