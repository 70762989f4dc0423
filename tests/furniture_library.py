"""A furniture library of one chair, in Sweet Home 3D's format."""

import zipfile

# y is up, and +z the front: a seat, and a back that rises from its rear edge.
CHAIR = "v 0 1 0\nv 1 1 0\nv 1 1 1\nv 0 1 1\nv 0 3 0\nv 1 3 0\n"
CHAIR += "usemtl a\nf 1 2 3 4\nusemtl b\nf 1 2 6 5\n"
LISTING = "id#1=Scopia#chair\r\nmodel#1=/a/chair.obj\r\nwidth#1=40\r\ndepth#1=50\r\nheight#1=90\r\n"


def write_library(file):
    with zipfile.ZipFile(file, "w") as library:
        library.writestr("PluginFurnitureCatalog.properties", LISTING)
        library.writestr("a/chair.obj", CHAIR)
    return file
