//! Between ndarray's arrays and ours.

use ::ndarray::{ArrayBase, ArrayView, Data, DataMut, DataOwned, Dimension};
use treepack_core::shape::Shape;
use treepack_core::{Error, Result};

use crate::restore::Target;
use crate::tree::{Array, Element, Value};

impl Array {
    /// A copy as an ndarray, whose element and number of dimensions must be this array's.
    pub fn to_ndarray<T: Element, D: Dimension>(&self) -> Result<::ndarray::Array<T, D>> {
        self.clone().into_ndarray()
    }

    /// Like [`to_ndarray`](Self::to_ndarray), with no copy unless a clone shares the data.
    pub fn into_ndarray<T: Element, D: Dimension>(self) -> Result<::ndarray::Array<T, D>> {
        self.into_owned_ndarray()
    }

    /// A view of the data where it is, in memory or in a mapped file.
    ///
    /// Like [`as_slice`](Self::as_slice), it fails if that would take a copy.
    pub fn as_ndarray<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
        ArrayView::from_shape(self.dimension::<D>()?, self.as_slice()?).map_err(Error::mismatch)
    }

    #[inline]
    fn dimension<D: Dimension>(&self) -> Result<D> {
        D::NDIM.map_or(Ok(()), |rank| self.check_rank(rank))?;
        let mut shape = D::zeros(self.shape().len());
        shape.slice_mut().copy_from_slice(self.shape());
        Ok(shape)
    }

    #[inline]
    pub(super) fn into_owned_ndarray<T: Element, S: DataOwned<Elem = T>, D: Dimension>(
        self,
    ) -> Result<ArrayBase<S, D>> {
        ArrayBase::from_shape_vec(self.dimension::<D>()?, self.into_vec()?).map_err(Error::mismatch)
    }

    fn from_elements<T: Element>(shape: Shape, elements: Vec<T>) -> Self {
        Self::new(T::DTYPE, shape, crate::tree::Data::Memory(T::into_buffer(elements)))
    }
}

impl<T: Element, D: Dimension> From<::ndarray::Array<T, D>> for Array {
    /// Takes the data with no copy if it is in C order.
    fn from(array: ::ndarray::Array<T, D>) -> Self {
        if !array.is_standard_layout() {
            return Self::from(&array);
        }
        let (shape, len) = (array.shape().into(), array.len());
        // An array that was sliced in place still owns the elements around it.
        let (mut elements, first) = array.into_raw_vec_and_offset();
        elements.drain(..first.unwrap_or(0));
        elements.truncate(len);
        Self::from_elements(shape, elements)
    }
}

impl<T: Element, S: Data<Elem = T>, D: Dimension> From<&ArrayBase<S, D>> for Array {
    /// Copies the data.
    fn from(array: &ArrayBase<S, D>) -> Self {
        let elements = array.as_slice().map_or_else(|| array.iter().copied().collect(), <[T]>::to_vec);
        Self::from_elements(array.shape().into(), elements)
    }
}

impl<T: Element, D: Dimension> From<ArrayView<'_, T, D>> for Array {
    /// Copies the data.
    fn from(view: ArrayView<'_, T, D>) -> Self {
        Self::from(&view)
    }
}

impl<T: Element, D: Dimension> From<::ndarray::Array<T, D>> for Value {
    fn from(array: ::ndarray::Array<T, D>) -> Self {
        Self::Array(array.into())
    }
}

impl<'a, T: Element, D: Dimension + 'a> From<::ndarray::ArrayViewMut<'a, T, D>> for Target<'a> {
    fn from(view: ::ndarray::ArrayViewMut<'a, T, D>) -> Self {
        let shape = Shape::from_slice(view.shape());
        if view.is_standard_layout() {
            Self::contiguous(&shape, view.into_slice().unwrap_or_default())
        } else {
            Self::scattered(&shape, view.into_iter())
        }
    }
}

impl<'a, T: Element, S: DataMut<Elem = T>, D: Dimension + 'a> From<&'a mut ArrayBase<S, D>> for Target<'a> {
    fn from(array: &'a mut ArrayBase<S, D>) -> Self {
        array.view_mut().into()
    }
}
