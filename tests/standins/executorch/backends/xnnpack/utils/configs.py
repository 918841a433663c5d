def get_transform_passes():
    return []
