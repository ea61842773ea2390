/* Decodes just one box of a JPEG file, which no Python binding of libjpeg-turbo offers.
 *
 * It is optional, and never has the last word: whatever it declines, the plain path decodes or
 * reports. So it declines at the first warning. */

#define Py_LIMITED_API 0x030B0000
#include <Python.h>

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

/* Colour is smoothed across columns, so those beside the box are decoded too. */
#define MARGIN 8

struct box {
    Py_ssize_t top, left, height, width;
};

struct errors {
    struct jpeg_error_mgr manager;
    jmp_buf declined;
};

static void decline(j_common_ptr decoder) {
    longjmp(((struct errors *)decoder->err)->declined, 1);
}

static void decline_on_warning(j_common_ptr decoder, int level) {
    if (level < 0) decline(decoder);
}

static int read_box(j_decompress_ptr decoder, struct box box, int reduction, const Py_buffer *out) {
    jpeg_read_header(decoder, TRUE);
    int channels = decoder->num_components;
    if (channels != 1 && channels != 3) return 0;
    decoder->out_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    decoder->scale_num = 1;
    decoder->scale_denom = reduction;
    jpeg_start_decompress(decoder);

    Py_ssize_t height = decoder->output_height, width = decoder->output_width;
    if (box.top < 0 || box.height < 1 || box.height > height - box.top) return 0;
    if (box.left < 0 || box.width < 1 || box.width > width - box.left) return 0;
    Py_ssize_t row_bytes = box.width * channels;
    if (out->len / row_bytes != box.height) return 0;

    JDIMENSION first = Py_MAX(0, box.left - MARGIN);
    JDIMENSION count = Py_MIN(width, box.left + box.width + MARGIN) - first;
    jpeg_crop_scanline(decoder, &first, &count); /* It moves `first` to the edge of a block. */
    JSAMPARRAY row = decoder->mem->alloc_sarray((j_common_ptr)decoder, JPOOL_IMAGE, count * channels, 1);
    if (box.top && jpeg_skip_scanlines(decoder, box.top) != box.top) return 0;
    for (Py_ssize_t y = 0; y < box.height; y++) {
        if (jpeg_read_scanlines(decoder, row, 1) != 1) return 0;
        memcpy((char *)out->buf + y * row_bytes, row[0] + (box.left - first) * channels, row_bytes);
    }
    return 1;
}

static int decode(const Py_buffer *data, struct box box, int reduction, const Py_buffer *out) {
    struct jpeg_decompress_struct decoder = {0};
    struct errors errors;
    decoder.err = jpeg_std_error(&errors.manager);
    errors.manager.error_exit = decline;
    errors.manager.emit_message = decline_on_warning;

    volatile int filled = 0;
    if (!setjmp(errors.declined)) {
        jpeg_create_decompress(&decoder);
        jpeg_mem_src(&decoder, data->buf, data->len);
        filled = read_box(&decoder, box, reduction, out);
    }
    jpeg_destroy_decompress(&decoder);
    return filled;
}

static PyObject *decode_box(PyObject *module, PyObject *arguments) {
    Py_buffer data, out;
    struct box box;
    int reduction, filled;
    if (!PyArg_ParseTuple(arguments, "y*(nnnn)iw*", &data, &box.top, &box.left, &box.height,
                          &box.width, &reduction, &out))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    filled = decode(&data, box, reduction, &out);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    PyBuffer_Release(&out);
    return PyBool_FromLong(filled);
}

static PyMethodDef methods[] = {{"decode_box", decode_box, METH_VARARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_jpeg_kernel", NULL, 0, methods};

PyMODINIT_FUNC PyInit__jpeg_kernel(void) {
    return PyModuleDef_Init(&module);
}
