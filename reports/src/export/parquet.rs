//! Tables of one shape as the row groups of a Parquet file.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use super::table::{Cells, Table};

pub fn write(mut tables: impl Iterator<Item = Result<Table>>, out: impl Write + Send) -> Result<()> {
    let first = tables.next().context("there is nothing to export")??;
    let fields = first.iter().map(|(name, cells)| field(name, cells).map(Arc::new)).collect::<Result<_>>()?;
    let schema = Type::group_type_builder("servemark").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
    for table in [Ok(first)].into_iter().chain(tables) {
        let mut group = file.next_row_group()?;
        for (_, cells) in table? {
            let column = group.next_column()?.expect("every table has the first one's columns");
            match cells {
                Cells::Text(texts) => {
                    put::<ByteArrayType>(column, texts.iter().map(|text| Some(text.as_deref()?.into())))
                }
                Cells::Number(numbers) => put::<DoubleType>(column, numbers),
                Cells::Count(counts) => put::<Int64Type>(column, counts),
                Cells::Flag(flags) => put::<BoolType>(column, flags.into_iter().map(Some)),
                Cells::Time(times) => {
                    put::<Int64Type>(column, times.iter().map(|time| Some(time.as_microsecond())))
                }
            }?;
        }
        group.close()?;
    }
    Ok(file.into_inner()?.flush()?)
}

fn field(name: &str, cells: &Cells) -> Result<Type> {
    let (physical, logical) = match cells {
        Cells::Text(_) => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Cells::Number(_) => (Physical::DOUBLE, None),
        Cells::Count(_) => (Physical::INT64, None),
        Cells::Flag(_) => (Physical::BOOLEAN, None),
        Cells::Time(_) => (
            Physical::INT64,
            Some(LogicalType::Timestamp { is_adjusted_to_u_t_c: true, unit: TimeUnit::MICROS }),
        ),
    };
    let field = Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
    Ok(field.with_logical_type(logical).build()?)
}

fn put<T: DataType>(
    mut column: SerializedColumnWriter,
    cells: impl IntoIterator<Item = Option<T::T>>,
) -> Result<()> {
    let (mut present, mut values) = (Vec::new(), Vec::new());
    for cell in cells {
        present.push(i16::from(cell.is_some()));
        values.extend(cell);
    }
    column.typed::<T>().write_batch(&values, Some(&present), None)?;
    Ok(column.close()?)
}
