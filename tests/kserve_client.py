"""Calls a service with KServe's own client, and prints what it got. Arguments: the address, and a 224x224 image."""

import asyncio
import base64
import json
import sys
from pathlib import Path

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

KEY = {"Authorization": "Bearer key"}


def tensor(values, datatype, binary, **parameters):
    described = InferInput("image", list(values.shape), datatype, parameters=parameters)
    described.set_data_from_numpy(values, binary_data=binary)
    return described


async def main(url, path):
    file = Path(path).read_bytes()
    text = np.array([base64.b64encode(file)], object)
    calls = [
        (tensor(np.array([file], object), "BYTES", True), {"binary_data_output": True}),
        (tensor(text, "BYTES", False), {"content_type": "str", "top_k": 2}),
        (tensor(text, "BYTES", True, content_type="base64"), None),
        (tensor(np.full((1, 8, 8, 3), 42, np.uint8), "UINT8", False), {"content_type": "np"}),
    ]
    client = InferenceRESTClient(RESTConfig(protocol="v2"))
    found = [await client.is_server_live(url), await client.is_server_ready(url)]
    found.append(await client.is_model_ready(url, "pixrinse", headers=dict(KEY)))
    for described, parameters in calls:
        request = InferRequest("pixrinse", [described], parameters=parameters)
        response = await client.infer(url, request, model_name="pixrinse", headers=dict(KEY))
        found.append(response.get_output_by_name("class_id").as_numpy().tolist())
    await client.close()
    print(json.dumps(found))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
