/* A stand-in for CANN's runtime. A card's memory is the host's, and all work is done at once.
 *
 * Whatever this file does not define fails: build.py points it at bed_refuse or bed_launch.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    OK = 0,
    NO_CONTEXT = 107002,
    NO_MEMORY = 207001,
    NOT_SUPPORTED = 200006,
};

enum { CARDS = 8, ALIGNMENT = 512, VERSION_LENGTH = 128 };

/* Failures */

static __thread const char *last_error = "";
static __thread int results_will_be_filled;

const char *aclGetRecentErrMsg(void) { return last_error; }

int bed_refuse(void) {
    last_error = "The test bed's stand-in for CANN does not have this function.";
    return NOT_SUPPORTED;
}

/* No operator computes anything here, so a launch succeeds only while Python has promised to
 * fill in the results. Returns what held before. */
int bed_promise_results(int promised) {
    int before = results_will_be_filled;
    results_will_be_filled = promised;
    return before;
}

int bed_launch(void) {
    if (results_will_be_filled)
        return OK;
    last_error = "The test bed has no arithmetic for this operator.";
    return NOT_SUPPORTED;
}

/* The way in which chips before Atlas A2 launch an operator. */
int aclopCompileAndExecute(void) { return bed_launch(); }

/* What the process poses as. card.py reads the same two variables. */

const char *aclrtGetSocName(void) { return getenv("NPU_BED_CHIP"); }

/* The version's text is the first member of the structure that the caller passes. */
int aclsysGetCANNVersion(int package, char *version) {
    snprintf(version, VERSION_LENGTH, "%s", getenv("NPU_BED_CANN"));
    return OK;
}

/* The one option that torch_npu reads back is whether operators are compiled just in time. */
size_t aclGetCompileoptSize(int option) { return sizeof "disable"; }

int aclGetCompileopt(int option, char *value, size_t room) {
    snprintf(value, room, "disable");
    return OK;
}

/* Cards. A thread's context is the number of its card plus one, so that none is null. */

static __thread intptr_t context;

int aclrtGetDeviceCount(uint32_t *count) {
    *count = CARDS;
    return OK;
}

int aclrtSetDevice(int card) {
    context = card + 1;
    return OK;
}

int aclrtGetDevice(int *card) {
    if (!context)
        return NO_CONTEXT;
    *card = context - 1;
    return OK;
}

int aclrtSetCurrentContext(intptr_t given) {
    context = given;
    return OK;
}

int aclrtGetCurrentContext(intptr_t *current) {
    *current = context;
    return context ? OK : NO_CONTEXT;
}

/* The cube cores, the vector cores and the bytes of L2 cache. Every chip gives an A2's. */
int aclGetDeviceCapability(uint32_t card, unsigned which, int64_t *value) {
    static const int64_t values[] = {24, 48, 192 << 20};
    if (which >= sizeof values / sizeof *values)
        return bed_refuse();
    *value = values[which];
    return OK;
}

/* Switches such as deterministic mode, which change nothing here, read as off. */
int aclrtGetSysParamOpt(int option, int64_t *value) {
    *value = 0;
    return OK;
}

/* Memory */

static int allocate(void **memory, size_t size) {
    return posix_memalign(memory, ALIGNMENT, size) ? NO_MEMORY : OK;
}

static int release(void *memory) {
    free(memory);
    return OK;
}

static int copy(void *to, size_t room, const void *from, size_t size) {
    memmove(to, from, size);
    return OK;
}

static int fill(void *to, size_t room, int byte, size_t size) {
    memset(to, byte, size);
    return OK;
}

int aclrtGetMemInfo(int kind, size_t *available, size_t *total) {
    *available = *total = (size_t)64 << 30;
    return OK;
}

/* Streams and events. Nothing is ever pending, so a handle only has to differ from the others. */

static int new_handle(intptr_t *handle) {
    static _Atomic intptr_t last;
    *handle = ++last;
    return OK;
}

static int answer(int *status, int value) {
    *status = value;
    return OK;
}

int aclrtQueryEventStatus(void *event, int *status) { return answer(status, 1 /* recorded */); }
int aclrtQueryEventWaitStatus(void *event, int *status) { return answer(status, 0 /* over */); }
int aclrtStreamQuery(void *stream, int *status) { return answer(status, 0 /* idle */); }
int aclmdlRICaptureGetInfo(void *stream, int *status) { return answer(status, 0 /* none */); }

/* Functions that are one of the above, and ignore any further arguments. */

static long nothing(void) { return OK; }

#define SAME(name, function) extern __typeof__(function) name __attribute__((alias(#function)));
#define NOTHING(name) SAME(name, nothing)

SAME(aclrtMalloc, allocate)
SAME(aclrtMallocAlign32, allocate)
SAME(aclrtMallocHost, allocate)
SAME(aclrtMallocHostWithCfg, allocate)
SAME(aclrtFree, release)
SAME(aclrtFreeHost, release)
SAME(aclrtMemcpy, copy)
SAME(aclrtMemcpyAsync, copy)
SAME(aclrtMemset, fill)
SAME(aclrtCreateStream, new_handle)
SAME(aclrtCreateStreamWithConfig, new_handle)
SAME(aclrtCreateEventWithFlag, new_handle)
SAME(aclrtCreateEventExWithFlag, new_handle)

/* Starting, stopping and reporting */
NOTHING(aclInit)
NOTHING(aclFinalize)
NOTHING(aclAppLog)
NOTHING(aclrtResetDevice)
NOTHING(aclrtGetLastError)
NOTHING(aclrtPeekAtLastError)
NOTHING(aclmdlInitDump)
NOTHING(aclmdlFinalizeDump)
NOTHING(MsprofRegisterCallback)

/* Settings */
NOTHING(aclSetCompileopt)
NOTHING(aclmdlRICaptureThreadExchangeMode)
NOTHING(aclrtCtxSetSysParamOpt)
NOTHING(aclrtSetSysParamOpt)
NOTHING(aclrtSetDeviceSatMode)
NOTHING(aclrtSetOpExecuteTimeOut)
NOTHING(aclrtSetOpWaitTimeout)
NOTHING(aclrtSetStreamFailureMode)
NOTHING(aclrtSetStreamOverflowSwitch)
NOTHING(HcclSetConfig)

/* Waiting */
NOTHING(aclrtRecordEvent)
NOTHING(aclrtResetEvent)
NOTHING(aclrtDestroyEvent)
NOTHING(aclrtDestroyStream)
NOTHING(aclrtDestroyStreamForce)
NOTHING(aclrtStreamWaitEvent)
NOTHING(aclrtSynchronizeDevice)
NOTHING(aclrtSynchronizeDeviceWithTimeout)
NOTHING(aclrtSynchronizeEvent)
NOTHING(aclrtSynchronizeStream)
NOTHING(aclrtSynchronizeStreamWithTimeout)

/* Describing the arguments of a launch, which nothing here reads */
NOTHING(aclCreateTensor)
NOTHING(aclCreateTensorList)
NOTHING(aclCreateIntArray)
NOTHING(aclCreateScalar)
NOTHING(aclDestroyTensor)
NOTHING(aclDestroyTensorList)
NOTHING(aclDestroyIntArray)
NOTHING(aclDestroyScalar)
NOTHING(aclCreateDataBuffer)
NOTHING(aclCreateTensorDesc)
NOTHING(aclDestroyDataBuffer)
NOTHING(aclDestroyTensorDesc)
NOTHING(aclSetTensorFormat)
NOTHING(aclSetTensorShape)
