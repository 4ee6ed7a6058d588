"""The little of XML launch that our files use, since `ros2 launch` is not among the ROS wheels."""

import re
from xml.etree import ElementTree

from support.commands import BIN, ROOT


def launch_commands(path, share=ROOT, **arguments):
    """The command line of each node that the file would start."""
    scope, commands = {name: str(value) for name, value in arguments.items()}, []

    def expand(text):
        text = text.replace("$(find-pkg-share bnn_perception)", str(share))
        return re.sub(r"\$\(var (\w+)\)", lambda match: scope[match[1]], text)

    root = ElementTree.parse(path).getroot()
    declared = root.findall("arg")
    assert scope.keys() <= {arg.get("name") for arg in declared}
    for arg in declared:
        if arg.get("name") not in scope:
            scope[arg.get("name")] = expand(arg.get("default"))
    for include in root.iter("include"):
        passed = {arg.get("name"): expand(arg.get("value")) for arg in include}
        commands += launch_commands(expand(include.get("file")), share, **passed)
    for node in root.iter("node"):
        if expand(node.get("if", "true")) == "true":
            command = [
                BIN / node.get("exec"),
                "--ros-args",
                "-r",
                f"__ns:=/{expand(node.get('namespace', '')).lstrip('/')}",
            ]
            for child in node:
                if child.tag == "remap":
                    command += ["-r", f"{child.get('from')}:={expand(child.get('to'))}"]
                elif child.get("from"):
                    command += ["--params-file", expand(child.get("from"))]
                else:
                    value = expand(child.get("value")) or "''"
                    command += ["-p", f"{child.get('name')}:={value}"]
            commands.append(command)
    return commands
