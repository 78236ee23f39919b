"""What a store is. Nothing here imports Prefect or rasterio."""
