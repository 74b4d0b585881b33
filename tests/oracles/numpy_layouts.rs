//! Saves ndarrays of each layout into the folder that it is given, for NumPy to compare with its own.

use std::fs::File;
use std::path::PathBuf;

use ndarray::{Array3, s};
use treepack::{DType, npy};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: numpy_layouts FOLDER")?);
    let cube = Array3::from_shape_fn((2, 3, 4), |(a, b, c)| (a * 12 + b * 4 + c) as f32);
    let views = [
        cube.view(),
        cube.t(),
        cube.view().permuted_axes([1, 0, 2]),
        cube.slice(s![.., ..;-1, 1..3]),
        cube.slice(s![..1, ..1, ..]).reversed_axes(),
        cube.slice(s![..0, .., ..]).reversed_axes(),
    ];
    let stream = File::create(folder.join("stream.npy"))?;
    let mut appender = npy::create(folder.join("appended.npy"), DType::FLOAT32, &[3, 4])?;
    for view in views {
        npy::write(&stream, &view)?;
        appender.append(&cube)?;
    }
    npy::write(&stream, &cube.slice(s![1, .., ..]).t())?;
    Ok(appender.finish()?)
}
