class CameraInfo:
    pass


class Image:
    pass


class Imu:
    pass
