import numcodecs
import numpy as np
import zarr


def write_like_julia(path):
    """A store from the format's description and plain zarr. Gives the values of its first cells."""
    group = zarr.create_group(
        path,
        zarr_format=2,
        attributes={
            "dggs": {
                "name": "igeo7",
                "refinement_level": 4,
                "indexing_scheme": "z7int",
                "subzone_layout": {
                    "layout": "ancestor_subzone",
                    "version": 1,
                    "writer": "DiscreteGlobalGrids.jl",
                    "ancestor_level": 2,
                    "ancestor_dimension": "ancestor",
                    "ancestor_count": 492,
                    "ancestor_order": "ascending_id",
                    "subzone_dimension": "subzone",
                    "subzone_count": 49,
                    "subzone_order": "ascending_id",
                    "padding": "trailing_fill",
                    "padding_fill_value": "NaN",
                    "chunk_shape": [1, 49],
                    "variables": ["height"],
                },
            }
        },
    )
    array = group.create_array(
        "height",
        shape=(492, 49),
        chunks=(1, 49),
        dtype="<f4",
        fill_value=np.nan,
        compressors=numcodecs.Blosc(),
        attributes={"_ARRAY_DIMENSIONS": ["ancestor", "subzone"]},
    )
    values = np.arange(90, dtype="float32") * 1.5
    array[0, :41], array[1] = values[:41], values[41:]
    zarr.consolidate_metadata(path)
    return values
