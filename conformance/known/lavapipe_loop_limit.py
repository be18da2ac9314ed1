from base64 import b64decode
from typing import Any

from xconform.conformance.known import KnownBug, in_dtypes, shows
from xconform.kernels import Problem
from xconform.reports.model.effects import WRONG

_TURNS = 65535 - 64  # the count is one for all loops of a shader, the epilogue's included
# What `glslang -V -g0` makes of:
#   #version 450
#   layout(binding = 0) buffer Data { float turns, one, sum; };
#   void main() {
#     float total = 0;
#     for (int i = 0; i < int(turns); i++) total += one;
#     sum = total;
#   }
_SHADER = """
AwIjBwAAAQALAAgAJwAAAAAAAAARAAIAAQAAAAsABgABAAAAR0xTTC5zdGQuNDUwAAAAAA4AAwAAAAAAAQAAAA8ABQAFAAAA
BAAAAG1haW4AAAAAEAAGAAQAAAARAAAAAQAAAAEAAAABAAAARwADABQAAAADAAAASAAFABQAAAAAAAAAIwAAAAAAAABIAAUA
FAAAAAEAAAAjAAAABAAAAEgABQAUAAAAAgAAACMAAAAIAAAARwAEABYAAAAhAAAAAAAAAEcABAAWAAAAIgAAAAAAAAATAAIA
AgAAACEAAwADAAAAAgAAABYAAwAGAAAAIAAAACAABAAHAAAABwAAAAYAAAArAAQABgAAAAkAAAAAAAAAFQAEAAoAAAAgAAAA
AQAAACAABAALAAAABwAAAAoAAAArAAQACgAAAA0AAAAAAAAAHgAFABQAAAAGAAAABgAAAAYAAAAgAAQAFQAAAAIAAAAUAAAA
OwAEABUAAAAWAAAAAgAAACAABAAXAAAAAgAAAAYAAAAUAAIAGwAAACsABAAKAAAAHQAAAAEAAAArAAQACgAAACQAAAACAAAA
NgAFAAIAAAAEAAAAAAAAAAMAAAD4AAIABQAAADsABAAHAAAACAAAAAcAAAA7AAQACwAAAAwAAAAHAAAAPgADAAgAAAAJAAAA
PgADAAwAAAANAAAA+QACAA4AAAD4AAIADgAAAPYABAAQAAAAEQAAAAAAAAD5AAIAEgAAAPgAAgASAAAAPQAEAAoAAAATAAAA
DAAAAEEABQAXAAAAGAAAABYAAAANAAAAPQAEAAYAAAAZAAAAGAAAAG4ABAAKAAAAGgAAABkAAACxAAUAGwAAABwAAAATAAAA
GgAAAPoABAAcAAAADwAAABAAAAD4AAIADwAAAEEABQAXAAAAHgAAABYAAAAdAAAAPQAEAAYAAAAfAAAAHgAAAD0ABAAGAAAA
IAAAAAgAAACBAAUABgAAACEAAAAgAAAAHwAAAD4AAwAIAAAAIQAAAPkAAgARAAAA+AACABEAAAA9AAQACgAAACIAAAAMAAAA
gAAFAAoAAAAjAAAAIgAAAB0AAAA+AAMADAAAACMAAAD5AAIADgAAAPgAAgAQAAAAPQAEAAYAAAAlAAAACAAAAEEABQAXAAAA
JgAAABYAAAAkAAAAPgADACYAAAAlAAAA/QABADgAAQA=
"""


def trigger(problem: Problem) -> bool:
    """In software, `tiled` takes one vector load's worth of K in each turn."""
    return problem.k > _TURNS * (8 if problem.dtype.itemsize < 4 else 4)


def witness(_: Any) -> bool:
    """A shader adds up 100,000 ones."""
    import vulkan as vk

    code = b64decode(_SHADER)
    instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(), None)
    queues = [vk.VkDeviceQueueCreateInfo(queueCount=1, pQueuePriorities=[1.0])]
    for physical in vk.vkEnumeratePhysicalDevices(instance):
        if "llvmpipe" in vk.vkGetPhysicalDeviceProperties(physical).deviceName:
            break
    else:
        raise LookupError("Vulkan has no lavapipe device here")
    device = vk.vkCreateDevice(physical, vk.VkDeviceCreateInfo(pQueueCreateInfos=queues), None)

    def create(kind: str, **fields: Any) -> Any:
        info = getattr(vk, f"Vk{kind}CreateInfo")(**fields)
        return getattr(vk, f"vkCreate{kind}")(device, info, None)

    buffer = create("Buffer", size=64, usage=vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
    # lavapipe has one memory type, which the host can map.
    memory = vk.vkAllocateMemory(device, vk.VkMemoryAllocateInfo(allocationSize=4096), None)
    vk.vkBindBufferMemory(device, buffer, memory, 0)
    data: Any = memoryview(vk.vkMapMemory(device, memory, 0, 12, 0)).cast("f")
    data[0], data[1] = 100_000, 1

    storage, compute = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_SHADER_STAGE_COMPUTE_BIT
    bindings = [vk.VkDescriptorSetLayoutBinding(0, storage, 1, compute)]
    layouts = [create("DescriptorSetLayout", pBindings=bindings)]
    pool = create("DescriptorPool", maxSets=1, pPoolSizes=[vk.VkDescriptorPoolSize(storage, 1)])
    wanted = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
    sets = vk.vkAllocateDescriptorSets(device, wanted)
    bound = [vk.VkDescriptorBufferInfo(buffer, 0, 64)]
    write = vk.VkWriteDescriptorSet(
        dstSet=sets[0], descriptorCount=1, descriptorType=storage, pBufferInfo=bound
    )
    vk.vkUpdateDescriptorSets(device, 1, [write], 0, None)

    layout = create("PipelineLayout", pSetLayouts=layouts)
    module = create("ShaderModule", codeSize=len(code), pCode=code)
    stage = vk.VkPipelineShaderStageCreateInfo(stage=compute, module=module, pName="main")
    info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
    pipeline = vk.vkCreateComputePipelines(device, None, 1, [info], None)[0]

    wanted = vk.VkCommandBufferAllocateInfo(commandPool=create("CommandPool"), commandBufferCount=1)
    commands, point = (
        vk.vkAllocateCommandBuffers(device, wanted)[0],
        vk.VK_PIPELINE_BIND_POINT_COMPUTE,
    )
    vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
    vk.vkCmdBindPipeline(commands, point, pipeline)
    vk.vkCmdBindDescriptorSets(commands, point, layout, 0, 1, sets, 0, None)
    vk.vkCmdDispatch(commands, 1, 1, 1)
    vk.vkEndCommandBuffer(commands)
    queue = vk.vkGetDeviceQueue(device, 0, 0)
    vk.vkQueueSubmit(queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], None)
    vk.vkQueueWaitIdle(queue)
    return shows("the sum of 100,000 ones", data[2], right=100_000, wrong=65535)


BUG = KnownBug(
    title="lavapipe ends a shader's loops after 65,535 turns, which cuts a deep K short",
    package="llvmpipe",
    backends=("vulkan",),
    kernel=lambda kernel: kernel.name == "tiled",
    effect=WRONG,
    when="K over about 262,000, or twice that in 8 and 16 bits",
    ordinary=True,
    trigger=trigger,
    examples=[*in_dtypes("f64 f32", "{} 2x2x262400"), *in_dtypes("f16 bf16 i8", "{} 2x2x524800")],
    witness=witness,
)
