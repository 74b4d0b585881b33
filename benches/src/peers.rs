//! What treepack is measured against, each used as its own documentation suggests.

use std::cell::RefCell;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use ndarray::ArrayD;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::Result;
use crate::workloads::Weights;

pub fn save_safetensors(file: &Path, weights: &Weights) -> Result<()> {
    let mut views = Vec::new();
    for (name, array) in &weights.0 {
        let bytes = bytemuck::cast_slice(array.as_slice().ok_or("the array is not in C order")?);
        views.push((name, TensorView::new(Dtype::F32, array.shape().to_vec(), bytes)?));
    }
    Ok(safetensors::serialize_to_file(views, None, file)?)
}

/// Maps the file, and copies each tensor into an array of its own.
#[allow(unsafe_code)]
pub fn load_safetensors(file: &Path) -> Result<Weights> {
    // SAFETY: nothing changes the file while the benchmark reads it.
    let map = unsafe { memmap2::Mmap::map(&File::open(file)?) }?;
    let own = |(name, view): (String, TensorView<'_>)| {
        let elements = match bytemuck::try_cast_slice(view.data()) {
            Ok(aligned) => aligned.to_vec(),
            Err(_) => bytemuck::pod_collect_to_vec(view.data()),
        };
        Ok((name, ArrayD::from_shape_vec(view.shape(), elements)?))
    };
    SafeTensors::deserialize(&map)?.tensors().into_iter().map(own).collect::<Result<_>>().map(Weights)
}

/// Only maps the file and reads its header, as a program does that can use the views.
#[allow(unsafe_code)]
pub fn view_safetensors(file: &Path) -> Result<usize> {
    // SAFETY: as above.
    let map = unsafe { memmap2::Mmap::map(&File::open(file)?) }?;
    Ok(SafeTensors::deserialize(&map)?.tensors().len())
}

/// The arrays' bytes and nothing else, with one `write` for each.
pub fn plain_write(file: &Path, weights: &Weights) -> Result<File> {
    let mut file = File::create(file)?;
    for array in weights.0.values() {
        file.write_all(bytemuck::cast_slice(array.as_slice().ok_or("the array is not in C order")?))?;
    }
    Ok(file)
}

/// Has jaxns save the arrays of `weights` to `output` and load them. Returns the seconds for each.
pub fn time_jaxns(python: &Path, weights: &Path, output: &Path) -> Result<[f64; 2]> {
    let benches = Path::new(env!("CARGO_MANIFEST_DIR"));
    let done = Command::new(python)
        .arg(benches.join("jaxns_peer.py"))
        .args([weights, output])
        .env("PYTHONPATH", benches.join("../tests/oracles"))
        .stderr(Stdio::inherit())
        .output()?;
    if !done.status.success() {
        return Err(format!("jaxns failed: {}", done.status).into());
    }
    Ok(serde_json::from_slice(&done.stdout)?)
}

pub fn save_npyz(file: &Path, array: &ArrayD<f32>) -> Result<()> {
    use npyz::WriterBuilder;
    let shape: Vec<_> = array.shape().iter().map(|&len| len as u64).collect();
    let options = npyz::WriteOptions::new().default_dtype().shape(&shape);
    let mut writer = options.writer(BufWriter::new(File::create(file)?)).begin_nd()?;
    writer.extend(array.as_slice().ok_or("the array is not in C order")?.iter().copied())?;
    Ok(writer.finish()?)
}

pub fn load_npyz(file: &Path) -> Result<Vec<f32>> {
    Ok(npyz::NpyFile::new(BufReader::new(File::open(file)?))?.into_vec()?)
}

/// numpy_peer.py, running.
pub struct NumPy(RefCell<(Child, BufReader<ChildStdout>)>);

impl NumPy {
    pub fn start(python: &Path) -> Result<Self> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("numpy_peer.py");
        let mut child =
            Command::new(python).arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(child.stdout.take().ok_or("NumPy has no output")?);
        Ok(Self(RefCell::new((child, replies))))
    }

    /// The seconds that it took, by Python's own clock.
    pub fn time(&self, verb: &str, path: &Path) -> Result<f64> {
        let ((child, replies), mut reply) = (&mut *self.0.borrow_mut(), String::new());
        writeln!(
            child.stdin.as_mut().ok_or("NumPy has no input")?,
            "{}",
            serde_json::to_string(&(verb, path))?
        )?;
        replies.read_line(&mut reply)?;
        reply.trim().parse().map_err(|_| format!("NumPy failed to {verb}").into())
    }
}

impl Drop for NumPy {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.0.get_mut().0.wait();
    }
}

/// The same node as jaxns's, the obvious way: a derived struct and base64's default, scalar engine.
pub mod derived {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use ndarray::ArrayD;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    /// It borrows what it can, so that the peer allocates no more than it must.
    #[derive(Serialize, Deserialize)]
    struct Node<'a, Shape> {
        #[serde(rename = "type")]
        tag: &'a str,
        #[serde(rename = "__dtype__")]
        dtype: &'a str,
        #[serde(rename = "__shape__")]
        shape: Shape,
        #[serde(rename = "__data__")]
        data: &'a str,
    }

    pub fn serialize<S: Serializer>(array: &ArrayD<f32>, serializer: S) -> Result<S::Ok, S::Error> {
        let elements = array.as_slice().ok_or_else(|| serde::ser::Error::custom("not in C order"))?;
        let data = &STANDARD.encode(bytemuck::cast_slice(elements));
        Node { tag: "__ndarray__", dtype: "float32", shape: array.shape(), data }.serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ArrayD<f32>, D::Error> {
        let node = Node::<Vec<usize>>::deserialize(deserializer)?;
        if (node.tag, node.dtype) != ("__ndarray__", "float32") {
            return Err(D::Error::custom("not a float32 array"));
        }
        let bytes = STANDARD.decode(node.data).map_err(D::Error::custom)?;
        ArrayD::from_shape_vec(node.shape, bytemuck::pod_collect_to_vec(&bytes)).map_err(D::Error::custom)
    }
}
